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
