#include <benchmark/benchmark.h>

static void count(benchmark::State &state, long steps) {
  for (auto _ : state)
    for (long i = 0; i < steps; ++i) benchmark::DoNotOptimize(i);
}

static void BM_new(benchmark::State &state) {
  count(state, state.range(0));
  state.SetComplexityN(state.range(0));
}
static void BM_old(benchmark::State &state) { count(state, 16 * state.range(0)); }
static void BM_broken(benchmark::State &state) { state.SkipWithError("no device"); }

BENCHMARK(BM_new)->Arg(256)->Arg(1024)->Complexity();
BENCHMARK(BM_old)->Arg(256)->Arg(1024)->Repetitions(8)->Unit(benchmark::kMicrosecond);
BENCHMARK(BM_broken)->Arg(256)->Repetitions(1);
BENCHMARK_CAPTURE(count, few, 100)->Repetitions(1);
BENCHMARK_CAPTURE(count, many, 400)->Repetitions(1);
BENCHMARK_MAIN();
