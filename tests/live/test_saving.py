import gzip
import json

import numpy as np
import pytest

from kernelstudy import bench
from kernelstudy.audit.auditing import audit_run

pytestmark = pytest.mark.usefixtures("short_protocol")
X = np.linspace(7654.25, 7654.75, 64, dtype=np.float32).reshape(4, 16)


def wrong(x, word):
    return x + x + 1


def raises(x, word):
    raise ValueError(f"{word}: {x}")


@pytest.mark.parametrize(("values", "depth"), [(False, "samples"), (True, "rows")])
def test_a_saved_run_holds_the_callers_values_only_if_asked(tmp_path, values, depth):
    others = {"wrong": wrong, "raises": raises, "old": lambda x, word: 2 * x}
    result = bench({"new": lambda x, word: x + x} | others, X, "PRIVATE")
    run = result.save(tmp_path, values=True) if values else result.save(tmp_path)
    audit = audit_run(run).audit
    assert (audit.depth, len(audit.failures)) == (depth, 2)
    records = [gzip.decompress(file.read_bytes()) for file in run.glob("raw/**/*.gz")]
    assert any(json.loads(record)["arrays"] for record in records) == values
    texts = [file.read_bytes() for file in tmp_path.rglob("*.*") if file.is_file()]
    for shown in (b"PRIVATE", b"7654.25", b"15308.5"):
        assert any(shown in text for text in (*records, *texts)) == values
    assert (run / "sources/variants/new/new.txt").read_text() == "lambda x, word: x + x\n"
