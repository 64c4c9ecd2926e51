"""Hugging Face's models, as their users have them."""

import copy
from pathlib import Path

import pytest

from kernelstudy import bench

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("short_protocol")
NOTEBOOK = Path(__file__).parents[2] / "examples/notebook/bench.ipynb"


def failed(result):
    return [failure.partition(":")[0] for failure in result.failures]


@pytest.mark.long
def test_a_pretrained_models_attentions_agree_and_a_dropped_bias_fails():
    load = transformers.AutoModelForCausalLM.from_pretrained
    sdpa, eager = (load("distilbert/distilgpt2", attn_implementation=x) for x in ("sdpa", "eager"))
    wrong = copy.deepcopy(sdpa)
    wrong.transformer.h[3].attn.c_proj.bias.data.zero_()
    ids = torch.randint(50257, (1, 16), generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        result = bench({"sdpa": sdpa, "wrong": wrong, "eager": eager}, kwargs={"input_ids": ids})
    assert failed(result) == ["wrong"]
    assert result.summary[1].ratio and 0 < result.summary[1].numerator_error < 1e-4


@pytest.mark.parametrize("earlier_steps", [0, 8])
def test_a_step_in_bfloat16_passes_with_either_attention_and_fails_if_scaled(earlier_steps):
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, vocab_size=500)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
    optimizer, ids = torch.optim.AdamW(model.parameters(), lr=3e-3), torch.randint(500, (2, 64))

    def stepping(attention, scale=1):
        def step(ids):
            model.set_attn_implementation(attention)
            optimizer.zero_grad()
            loss = model(ids, labels=ids, use_cache=False).loss
            (scale * loss).backward()
            optimizer.step()
            return loss

        return step

    variants = {"sdpa": stepping("sdpa"), "scaled": stepping("sdpa", 1.15)}
    for _ in range(earlier_steps):
        variants["sdpa"](ids)
    result = bench(variants | {"eager": stepping("eager")}, ids, vary=False)
    assert failed(result) == ["scaled"] and result.summary[1].ratio


def test_backward_starts_from_the_loss_and_dropout_is_checked():
    sizes = {"n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 99}
    torch.manual_seed(0)
    old = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))
    ids = torch.randint(99, (2, 16))
    variants = {"new": copy.deepcopy(old), "eval": copy.deepcopy(old).eval(), "old": old}
    batch = transformers.BatchEncoding({"input_ids": ids, "labels": ids})
    result = bench(variants, kwargs=batch, backward=True)
    assert failed(result) == ["eval"] and result.summary[1].ratio
    assert all(parameter.grad is None for parameter in old.parameters())


def test_the_notebook_runs_and_draws_its_curve():
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.data["text/html"] for output in outputs if "data" in output]
    assert all("<table>" in page for page in pages) and any("<img" in page for page in pages)
    assert sum("failed" in page for page in pages) == 1
