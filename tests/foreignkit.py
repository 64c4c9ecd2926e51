"""Small problems in the formats of KernelBench, FlashInfer-Bench and SOL-ExecBench."""

import json
import textwrap

HEAD = "import torch\nfrom torch import nn\n"


def module(name, forward, init="pass", arguments="x"):
    return (
        f"class {name}(nn.Module):\n    def __init__(self, width):\n        super().__init__()\n"
        f"{textwrap.indent(init, ' ' * 8)}\n"
        f"    def forward(self, {arguments}):\n{textwrap.indent(forward, ' ' * 8)}\n"
    )


def problem(forward, init="pass", inputs="torch.rand(rows, width)", arguments="x"):
    return (
        f"{HEAD}{module('Model', forward, init, arguments)}"
        "rows = 9\nheads = 3\nwidth = heads * 11\n"
        f"def get_inputs():\n    return [{inputs}]\n"
        "def get_init_inputs():\n    return [width]\n"
    )


def candidate(forward, init="pass", before=""):
    return f"{HEAD}{before}\n{module('ModelNew', forward, init)}"


def definition(**changes):
    return {
        "name": "scaled_rows",
        "op_type": "scale",
        "axes": {
            "rows": {"type": "var"},
            "half": {"type": "const", "value": 20},
            "width": {"type": "expr", "expression": "2 * half"},
        },
        "inputs": {
            "x": {"shape": ["rows", "width"], "dtype": "float32"},
            "gain": {"shape": ["width"], "dtype": "float32"},
            "alpha": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"y": {"shape": ["rows", "width"], "dtype": "float32"}},
        "reference": "import torch\ndef run(x, gain, alpha):\n    return x * gain * alpha\n",
    } | changes


def solution(name, code, file="main.py", **spec):
    defaults = {"language": "python", "destination_passing_style": False}
    return {
        "name": name,
        "definition": "scaled_rows",
        "author": "tests",
        "spec": defaults | {"entry_point": f"{file}::run", "target_hardware": ["LOCAL"]} | spec,
        "sources": [{"path": file, "content": code}],
    }


def workload(rows, **inputs):
    given = {"x": {"type": "random"}, "gain": {"type": "random"}}
    given["alpha"] = {"type": "scalar", "value": 0.5}
    return {"uuid": f"rows-{rows}", "axes": {"rows": rows}, "inputs": given | inputs}


def write(folder, files):
    """A dict becomes JSON, and a list JSON lines."""
    for name, content in files.items():
        lines = content if isinstance(content, list) else [content]
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, lines))
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


TASK = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: utils.py, source: ../common.py}
  - {name: reference.py, source: reference.py}
tests:
  - {rows: 3, width: 17, seed: 1}
  - {rows: 3, width: 17, seed: 2}
benchmarks:
  - {rows: 5, width: 40, seed: 3}
"""
TASK_REFERENCE = """
import torch
from utils import GAIN

def generate_input(rows, width, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    x = torch.randn(rows, width, device="cuda", generator=generator)
    shift = torch.empty(width, device="cuda").uniform_(1, 2, generator=generator)
    return x, {"shift": shift, "power": 2}, torch.empty(rows, width).cuda()

def ref_kernel(data):
    x, given, out = data
    return (x.double() * GAIN + given["shift"]) ** given["power"]
"""


def task(text=TASK, reference=TASK_REFERENCE):
    """Its task.yml is in shifted/."""
    own = {"task.yml": text, "task.py": "input_t = tuple", "reference.py": reference}
    return {f"shifted/{name}": x for name, x in own.items()} | {"common.py": "GAIN = 3"}


def submission(body):
    return (
        "from task import input_t\ndef custom_kernel(data: input_t):\n"
        f"    from utils import GAIN\n    x, given, out = data\n    {body}\n"
    )


PAGED = """
import torch
def run(q, cache, qo_indptr, kv_indptr, kv_indices, kv_last_page_len, sm_scale):
    out = torch.zeros_like(q)
    for b in range(len(qo_indptr) - 1):
        own = slice(int(qo_indptr[b]), int(qo_indptr[b + 1]))
        keys = cache[kv_indices[kv_indptr[b] : kv_indptr[b + 1]].long()].flatten(0, 1)
        keys = keys[: len(keys) - cache.shape[1] + int(kv_last_page_len[b])]
        scores = q[own] @ keys.T * sm_scale
        seen = torch.ones_like(scores, dtype=torch.bool).tril(len(keys) - len(scores))
        out[own] = scores.masked_fill(~seen, -torch.inf).softmax(-1) @ keys
    return out
"""


def paged_attention():
    def tensor(dtype, *shape):
        return {"shape": list(shape), "dtype": dtype}

    variable = "batch", "ends", "queries", "used", "pages"
    constant = {"page_size": 4, "width": 16}
    return definition(
        axes={name: {"type": "var"} for name in variable}
        | {name: {"type": "const", "value": size} for name, size in constant.items()},
        inputs={
            "q": tensor("float32", "queries", "width"),
            "cache": tensor("float32", "pages", "page_size", "width"),
            "qo_indptr": tensor("int32", "ends"),
            "kv_indptr": tensor("int32", "ends"),
            "kv_indices": tensor("int32", "used"),
            "kv_last_page_len": tensor("int32", "batch"),
            "sm_scale": {"shape": None, "dtype": "float32"},
        },
        outputs={"out": tensor("float32", "queries", "width")},
        constraints=[
            "ends == batch + 1",
            "queries == qo_indptr[-1].item()",
            "kv_indptr[-1] == used",
        ],
        reference=PAGED,
    )


TOP_K = """
import torch
def run(probs, top_k):
    least = probs.sort(descending=True).values.gather(1, top_k[:, None].long() - 1)
    kept = probs * (probs >= least)
    return torch.multinomial(kept, 1)[:, 0]
"""
DRAW = "torch.multinomial(kept, 1)[:, 0]"
SAMPLER = definition(
    axes={"rows": {"type": "var"}, "words": {"type": "const", "value": 1000}},
    inputs={
        "probs": {"shape": ["rows", "words"], "dtype": "float32"},
        "top_k": {"shape": ["rows"], "dtype": "int32"},
    },
    outputs={"samples": {"shape": ["rows"], "dtype": "int64"}},
    reference=TOP_K,
)
