"""Nothing that one variant leaves behind reaches the next."""

import sys

import psutil
import pytest
from studykit import RMSNORM_CPP, write_study
from trustkit import RMSNORM_PY, needs_compiler, try_study

from kernelstudy.engine.processes import supervisor

pytestmark = [needs_compiler, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

STUDY = """\
name: isolation
ops: rmsnorm
shapes: 17x65
variants:
  observer: {cpp: kernel.cpp:observer}
  spinner: {cpp: kernel.cpp:spinner}
  rounder: {cpp: kernel.cpp:rounder}
compare: [spinner/observer]
protocol: {blocks: 12, sample_ms: 0.05}
"""
# The libraries are private, so they meet in a word that the process's environment points to.
SOURCE = """
#include <fenv.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>
#include <atomic>
#include <chrono>
#include <string>
#include <thread>

static std::atomic<int> &pending() {
  if (!getenv("PENDING")) {
    setenv("PENDING", std::to_string((uintptr_t) new std::atomic<int>(0)).c_str(), 1);
  }
  return *(std::atomic<int> *)std::stoull(getenv("PENDING"));
}
static std::atomic<int> &spinning = pending();

// As a pool's does, its thread sleeps between jobs, and spins for a while after each.
extern "C" void spinner(void *const *buffers, const int64_t *dims) {
  static sem_t *wake = [] {
    sem_t *made = new sem_t;
    sem_init(made, 0, 0);
    std::thread([made] {
      for (using Clock = std::chrono::steady_clock; sem_wait(made) == 0; spinning = 0) {
        for (auto end = Clock::now() + std::chrono::milliseconds(5); Clock::now() < end;) {}
      }
    }).detach();
    return made;
  }();
  rmsnorm(buffers, dims);
  if (!spinning.exchange(1)) sem_post(wake);
}

extern "C" void rounder(void *const *buffers, const int64_t *dims) {
  rmsnorm(buffers, dims);
  fesetround(FE_UPWARD);
}

extern "C" void observer(void *const *buffers, const int64_t *dims) {
  if (spinning) _exit(10);
  if (fegetround() != FE_TONEAREST) _exit(11);
  rmsnorm(buffers, dims);
}
"""
GREEDY = """\
name: greedy
ops: rmsnorm
shapes: 17x65
variants:
  greedy: {python: k.py:greedy, arrays: numpy}
  modest: {python: k.py:rmsnorm, arrays: numpy}
compare: [greedy/modest]
protocol: {blocks: 2, sample_ms: 0.05}
"""
GREEDY_PY = """
import time

def greedy(x, w):
    held = np.ones(600 << 20, np.uint8)
    time.sleep(1000)
"""


def test_the_next_variant_meets_no_spinning_thread_and_no_rounding_mode(tmp_path):
    tried = try_study(write_study(tmp_path, STUDY, kernel_cpp=RMSNORM_CPP + SOURCE), tmp_path)
    assert all(map(tried.passed, ["observer", "spinner", "rounder", "twin"]))


def test_a_variant_that_takes_the_memory_is_stopped_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(
        supervisor, "_MEMORY_SHARE", (450 << 20) / psutil.virtual_memory().available
    )
    tried = try_study(write_study(tmp_path, GREEDY, k_py=RMSNORM_PY + GREEDY_PY), tmp_path)
    assert tried.fault("greedy").cause == "memory" and tried.passed("modest")
