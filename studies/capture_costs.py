"""What `capture` covers and costs: python studies/capture_costs.py [language|vision|speech|trace]

For each model: the cost of `capture` in steps, the share that can be replayed, and the ten largest
entries' times in the model beside those of their replays. `trace` reads one of 500 MB instead.
`gain` gives the predicted gain of one fused module beside the measured one. Add `cuda` for a GPU.
"""

import copy
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import kernelstudy

DEVICE = "cuda" if "cuda" in sys.argv else "cpu"
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32


def loaded(name: str) -> Any:
    return transformers.AutoModel.from_pretrained(name).to(DEVICE, DTYPE).requires_grad_(False)


def language() -> tuple[Any, Any]:
    model = loaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    return model, torch.randint(1000, (1, 64), device=DEVICE)


def vision() -> tuple[Any, Any]:
    return loaded("microsoft/resnet-50"), torch.randn(1, 3, 128, 128).to(DEVICE, DTYPE)


def speech() -> tuple[Any, Any]:
    return loaded("openai/whisper-tiny").encoder, torch.randn(1, 80, 3000).to(DEVICE, DTYPE)


def without_rivals(study: Path) -> Path:
    """Only `mine` and `torch` are needed here, and the others take long to compile."""
    rivals = r"  (inductor|shipped):.*\n(    .*\n)*|, (inductor|shipped)/torch"
    study.write_text(re.sub(rivals, "", study.read_text()))
    return study


def replay(model: Any, x: Any, folder: Path) -> None:
    start = time.perf_counter()
    profile = kernelstudy.capture(model, x)
    seconds = time.perf_counter() - start
    print(
        f"{profile}\ncapture took {seconds:.1f} s, or {seconds * 1e6 / profile.step_us:.1f} steps"
    )
    study = without_rivals(profile.write_study(folder / "study", top=10))
    remarks = dict(re.findall(r"- (\w+)\.py  # (.*)", study.read_text()))
    rows, close = kernelstudy.run_study(study, folder, quick=True).summary, 0
    for row in (row for row in rows if row.numerator == "mine"):
        header = study.with_name(f"{row.op}.py").read_text()
        own_us = float(re.findall(r"calls? of ([\d.]+) us", header)[0])
        ratio = (row.denominator_us or float("nan")) / own_us
        close += abs(ratio - 1) <= 0.2
        print(f"{row.op}: {own_us} us in the model, {ratio:.2f} of that in the study")
        if row.op in remarks:
            print(f"    study.yaml says: {remarks[row.op]}")
    print(f"{close} are within 20%", flush=True)


def gain(folder: Path) -> None:
    """Llama's RMSNorm, written out, against torch's. On a GPU it has Llama 3.2 1B's layers."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8}
    layers, tokens = (16, (4, 2048)) if DEVICE == "cuda" else (1, (1, 64))
    config = transformers.LlamaConfig(num_hidden_layers=layers, use_cache=False, **sizes)
    with torch.device(DEVICE):
        model = transformers.LlamaModel(config).to(DTYPE).eval().requires_grad_(False)
        x = torch.randint(1000, tokens)
    profile = kernelstudy.capture(model, x)
    study = without_rivals(profile.write_study(folder / "study", only="RMSNorm"))
    print(f"{profile}\n{study.read_text()}", flush=True)
    with study.with_name("mine.py").open("a") as mine:
        mine.write("def LlamaRMSNorm_1(x, w, eps): return torch.rms_norm(x, w.shape, w, eps)\n")
    results = kernelstudy.run_study(study, folder, quick=True)
    for row in results.summary:
        print(f"{row.numerator_us} us against {row.denominator_us} us: {row.why}")
    print(*results.predictions, sep="\n", flush=True)
    fused = copy.deepcopy(model)
    for name, old in list(fused.named_modules()):
        if type(old).__name__ == "LlamaRMSNorm":
            new = torch.nn.RMSNorm(old.weight.shape, old.variance_epsilon)
            new.weight = old.weight
            fused.set_submodule(name, new)
    print(kernelstudy.bench({"mine": fused, "stock": model}, x, check=False), flush=True)


def trace(folder: Path) -> None:
    """The events of a real training step, repeated."""
    model, file = torch.nn.TransformerEncoderLayer(64, 4), folder / "trace.json"
    with torch.autograd.profiler.profile(use_kineto=True, record_shapes=True) as profiler:
        model(torch.randn(8, 2, 64)).sum().backward()
    profiler.export_chrome_trace(str(file))
    events = [e for e in json.loads(file.read_text())["traceEvents"] if e["ph"] == "X"]
    with file.open("w") as stream:
        stream.write('{"traceEvents": [{"ph": "M"}')
        while stream.tell() < 500e6:
            events = [event | {"ts": event["ts"] + 1e7} for event in events]
            stream.write("," + json.dumps(events)[1:-1])
        stream.write("]}")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "kernelstudy", "capture", file], check=True)
    peak_gib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"500 MB took {time.perf_counter() - start:.0f} s and {peak_gib:.2f} GiB")


def main() -> None:
    models = {"language": language, "vision": vision, "speech": speech}
    if DEVICE == "cpu":
        torch.set_num_threads(1)
    for name in [word for word in sys.argv[1:] if word != "cuda"] or [*models, "gain", "trace"]:
        with tempfile.TemporaryDirectory() as folder:
            if name in models:
                replay(*models[name](), Path(folder))
            else:
                {"gain": gain, "trace": trace}[name](Path(folder))


if __name__ == "__main__":
    main()
