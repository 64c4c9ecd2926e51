"""nn.linear_cross_entropy gives what a linear layer and a cross-entropy give."""

import inspect

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")

import torch
from nn import linear_loss_checks as checks
from nn.linear_loss_checks import arguments_of, compare
from nn.nn_checks import Normal, assert_alike, check_operator, make, results
from shipped_kernels.triton.triton_devices import slow
from torch.nn import functional

from kernelstudy import nn

AT_ONCE, TWICE = ["linear_losses", "scale_in_place"], ["linear_losses", "linear_losses"]


@pytest.mark.skipif(not hasattr(functional, "linear_cross_entropy"), reason="needs torch 2.13")
def test_the_signature_is_torchs():
    ours, theirs = (
        inspect.signature(module.linear_cross_entropy).parameters.values()
        for module in (nn, functional)
    )
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in theirs
    ]


@pytest.mark.parametrize(
    ("arguments", "keywords", "chunk", "served"),
    [
        (arguments_of(), {}, None, AT_ONCE),
        (arguments_of(classes=128, bias=True), {"reduction": "sum"}, 3, AT_ONCE),
        (arguments_of(dtype="bfloat16", bias=True), {}, 4, AT_ONCE),
        (arguments_of(dtype="bfloat16"), {}, 1, AT_ONCE),
        (arguments_of(dtype="float16"), {}, 4, TWICE),
        (arguments_of(classes=5, bias=True), {"reduction": "none"}, 3, TWICE),
        ((*arguments_of()[:2], torch.arange(7)), {"ignore_index": 2}, None, AT_ONCE),
        slow(arguments_of(2, 8, 40001), {}, None, AT_ONCE),
    ],
)
def test_the_kernels_serve_both_passes(on_device, arguments, keywords, chunk, served):
    assert on_device(compare, arguments, keywords, "eager", chunk) == served


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        (arguments_of(dtype="float64", bias=True), {}),
        (arguments_of(), {"label_smoothing": 0.1}),
        ((Normal((16,)), Normal((67, 16)), torch.tensor(3)), {}),
        ((*arguments_of()[:2], torch.full((7, 67), 1 / 67)), {}),
    ],
)
def test_torch_serves_what_the_kernels_cannot(on_device, arguments, keywords):
    assert on_device(compare, arguments, keywords, "eager", None) == []


def test_an_older_torch_serves_it_as_two_functions(monkeypatch):
    monkeypatch.setattr(nn.functional, "_TORCH_LINEAR_LOSS", None)
    keywords = {"weight": torch.arange(67.0), "reduction": "sum"}
    assert compare(arguments_of(bias=True), keywords, "eager", None, "cpu") == []
    with pytest.raises(RuntimeError, match="1 or 2 dimensions"):
        nn.linear_cross_entropy(torch.ones(2, 3, 4), torch.ones(3, 4), torch.ones(2, 3).long())


def test_autocast_gives_torchs_types(on_device):
    assert on_device(compare, arguments_of(bias=True), {}, "autocast", None) == AT_ONCE


def test_second_derivatives_are_torchs(on_device):
    assert on_device(compare, arguments_of(bias=True), {}, "twice", None)[0] == "linear_losses"


@pytest.mark.parametrize("backend", ["aot_eager", slow("inductor")])
@pytest.mark.parametrize(("reduction", "products"), [("mean", 1), ("none", 2)])
def test_a_call_compiles_to_one_graph(on_device, backend, reduction, products):
    served = on_device(compare, arguments_of(), {"reduction": reduction}, backend, None)
    assert served == ["linear_losses"] * products


def test_opcheck_passes(on_device):
    x, w, labels, b = (t.detach() for t in make(arguments_of(bias=True), "cpu"))
    arguments = (x, w, b, labels, torch.ones(7), [True, False, True], -100)
    on_device(check_operator, "linear_losses", arguments)


@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_frozen_input_leaves_the_others_gradients(on_device, place):
    on_device(checks.check_frozen, place)


def test_a_second_backward_pass_leaves_the_firsts_gradients(on_device):
    on_device(checks.check_second_backward)


def test_ignoring_every_label_gives_nan_and_no_gradient(on_device):
    on_device(checks.check_all_ignored)


def test_a_label_outside_the_classes_gives_nan(on_device):
    on_device(checks.check_unknown_labels)


def test_a_scaled_loss_keeps_float16s_small_gradients(on_device):
    on_device(checks.check_loss_scaling)


def test_many_chunks_lose_no_accuracy(on_device):
    assert on_device(checks.error_of_dw, 1) < 1.1 * on_device(checks.error_of_dw, 64)


@pytest.mark.cuda
def test_a_real_vocabulary_never_has_all_its_logits_in_memory(card):
    arguments = make(arguments_of(8191, 256, 50257, "bfloat16"), "cuda")
    wanted = results(checks.written_out, arguments, {})
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert_alike(results(checks.ours, arguments, {}), wanted)
    assert torch.cuda.max_memory_allocated() - before < 8191 * 50257 * 2 * 0.6


@pytest.mark.cuda
def test_a_cuda_graph_replays_both_passes_on_new_values(card):
    arguments, graph = make(arguments_of(), "cuda"), torch.cuda.CUDAGraph()
    results(checks.ours, arguments, {})
    with torch.cuda.graph(graph):
        got = results(checks.ours, arguments, {})
    arguments[2][0] = -100
    graph.replay()
    assert_alike(got, results(checks.written_out, arguments, {}))
