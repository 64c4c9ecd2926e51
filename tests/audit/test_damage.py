"""Damaged evidence fails, by its hashes and, when those are made again, by its meaning."""

import base64
import copy
import gzip
import random
import shutil
import tarfile
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import pytest
from trustkit import needs_compiler, read_document, real_run, rehash, write_document

from kernelstudy.audit.auditing import audit_run
from kernelstudy.audit.inputs import check_inputs
from kernelstudy.base.errors import EvidenceError
from kernelstudy.base.files import MAX_JSON_BYTES
from kernelstudy.base.hashing import array_key, file_hash
from kernelstudy.method.checksum import checksum
from kernelstudy.model.provenance import digest_of
from kernelstudy.model.records import CaseRecord, Excerpt
from kernelstudy.model.study import Protocol, Study
from kernelstudy.oracle.inputs import Inputs
from kernelstudy.problems import OPERATORS
from kernelstudy.sharing import archives
from kernelstudy.sharing.bundles import open_run
from kernelstudy.store.folder import RunFolder, record_name
from kernelstudy.store.seal import seal

pytestmark = needs_compiler
PILOT, FIRST = record_name("pilot", 0, 0), record_name("reported", 0, 0)
ROUND, CASE = record_name("reported", 0, 1), "rmsnorm-17x65-float32-e2e-t1"
SOURCE = "sources/variants/a/kernel.cpp"
DAMAGES = {}


@pytest.fixture
def run(tmp_path, tmp_path_factory):
    return shutil.copytree(real_run(tmp_path_factory.getbasetemp()), tmp_path / "copied elsewhere")


@contextmanager
def editing(file):
    yield (document := read_document(file))
    write_document(file, document)


def damage(file, *words):
    """Registers an edit, with the file and the words that the audit must name."""
    return lambda edit: DAMAGES.setdefault(edit.__name__, (edit, file, words))


def in_record(name, file, *words):
    """Registers an edit to the first case of a raw record."""

    def register(change):
        def edit(run):
            with editing(run / file) as record:
                change(record["cases"][0])

        DAMAGES[name] = edit, file, (CASE, *words)

    return register


def setting(name, file, variant, words, **values):
    def change(case):
        next(o for o in case["outcomes"] if o["variant"] == variant).update(values)

    in_record(name, file, words)(change)


setting("thread_count", ROUND, "a", "a: had 2 threads", threads=2)
setting("switch", ROUND, "a", "a: its switches", params={"switch": False, "table": "t.bin"})
setting("missing_samples", ROUND, "b", "b: has 1 samples", times_us=[1.0])
setting("negative_time", ROUND, "b", "b: has an impossible time", times_us=[-1.0] * 6)
setting("calls", ROUND, "b", "b: the pilot planned", calls=999_999)
setting("binary", ROUND, "b", "b: timed a different binary", build={"binary": "0" * 64})
setting("unchecked_round", ROUND, "b", "not checked", errors={})
setting("unchecked_class", PILOT, "b", "b: was not checked", errors={"timed": 0.1})
setting("hidden_error", ROUND, "b", "b: failed the oracle", errors={"timed": 7.0})
setting("skipped_late", ROUND, "b", "b: was skipped", skipped="too slow")
setting("output_disowned", PILOT, "a", "a: has no output", output="")
setting("output_elsewhere", ROUND, "a", "a: its output's hash", output="../../outside")
setting("crash_passed", FIRST, "late", "twin", fault=None)
setting("failure_passed", PILOT, "wrong", "wrong: ", fault=None, calls=1, times_us=[1.0])
in_record("missing_variant", ROUND, "b: is missing")(lambda case: case["outcomes"].pop(1))
in_record("order", ROUND, "seed")(lambda case: case["orders"][0].reverse())
in_record("dropped_block", ROUND, "blocks missing")(lambda case: case["orders"].pop())
in_record("mixed_inputs", ROUND, "inputs")(lambda case: case["kept_inputs"][0].reverse())
in_record("duplicate_variant", ROUND, "a: is a duplicate")(
    lambda case: case["outcomes"].append(case["outcomes"][0])
)


@damage(ROUND, "is missing")
def missing_record(run):
    (run / ROUND).unlink()


@damage(ROUND, "duplicate")
def duplicate_record(run):
    shutil.copy(run / FIRST, run / ROUND)


@damage(record_name("reported", 0, 2), "not in the plan")
def extra_record(run):
    shutil.copy(run / FIRST, run / record_name("reported", 0, 2))


@damage(ROUND, CASE, "repeats")
def times_of_another_round(run):
    others = [o for o in read_document(run / FIRST)["cases"][0]["outcomes"] if o["times_us"]]
    with editing(run / ROUND) as record:
        for outcome, other in zip(record["cases"][0]["outcomes"], others, strict=True):
            outcome["times_us"] = other["times_us"]


@damage(ROUND, "another run")
def round_of_another_run(run):
    with editing(run / ROUND) as record:
        record["run"] = "0123456789ab"


@damage(ROUND, "another kind of machine")
def round_of_another_machine(run):
    with editing(run / ROUND) as record:
        record["machine"]["cores"] += 1


@damage(ROUND, "other versions")
def round_of_other_versions(run):
    with editing(run / ROUND) as record:
        record["versions"]["numpy"] = "1.0"


@damage("summary.json", CASE, "times_us of a")
def median(run):
    with editing(run / "summary.json") as summary:
        summary["cases"][0]["times_us"]["a"] *= 0.999


@damage("summary.json", CASE, "a/b: ratio")
def ratio(run):
    with editing(run / "summary.json") as summary:
        summary["cases"][0]["comparisons"][1]["ratio"] *= 0.999


@damage("summary.json", CASE, "wrong/a: verdict")
def verdict(run):
    with editing(run / "summary.json") as summary:
        summary["cases"][0]["comparisons"][2]["verdict"] = "faster"


@damage("samples.csv", "samples.csv:3")
def dropped_sample(run):
    lines = (run / "samples.csv").read_text().splitlines(keepends=True)
    (run / "samples.csv").write_text("".join(lines[:2] + lines[3:]))


@damage(SOURCE, "frozen")
def edited_source(run):
    (run / SOURCE).write_text("// something else\n")


@damage(ROUND, "truncated")
def truncated_record(run):
    (run / ROUND).write_bytes((run / ROUND).read_bytes()[:-40])


@damage("summary.json", "truncated")
def truncated_summary(run):
    (run / "summary.json").write_bytes((run / "summary.json").read_bytes()[:-40])


@damage(ROUND, "nested too deeply")
def deep_nesting(run):
    (run / ROUND).write_bytes(gzip.compress(b'{"format": 1, "x": ' + b"[" * 1_000_000))


@damage(ROUND, "larger than")
def compression_bomb(run):
    (run / ROUND).write_bytes(gzip.compress(b" " * (1 << 20)) * (2 * MAX_JSON_BYTES >> 20))


@damage(ROUND, "format 3")
def later_format(run):
    with editing(run / ROUND) as record:
        record["format"] = 3


@damage(ROUND, CASE, "a: is marked right, but fails the oracle at (0, 0)")
def changed_output_row(run):
    with editing(run / ROUND) as record:
        excerpt = record["cases"][0]["outcomes"][0]["kept"][0]
        stored = base64.b64decode(read_document(run / PILOT)["arrays"][excerpt["data"]])
        data = (np.frombuffer(stored, np.float32) * np.float32(1.001)).tobytes()
        excerpt["data"] = array_key(data)
        record["arrays"][array_key(data)] = base64.b64encode(data).decode()


def refusal(run):
    with pytest.raises(EvidenceError) as raised:
        audit_run(run)
    return str(raised.value)


def contents(run):
    return {path: file_hash(path) for path in run.rglob("*") if path.is_file()}


def test_intact_evidence_passes_unchanged_and_shows_its_failure(run):
    before = contents(run)
    audit = audit_run(run).audit
    assert audit.depth == "full" and contents(run) == before
    assert len(audit.failures) == 4
    for failure in ("wrong: wrong output", "late: crashed with SIGABRT"):
        assert f"{CASE}: {failure}" in "".join(audit.failures)
    rehash(run)
    assert audit_run(run).audit == audit
    shutil.rmtree(run / "outputs")
    assert audit_run(run).audit.depth == "rows"


@pytest.mark.parametrize("name", DAMAGES)
def test_damage_is_named_and_new_hashes_do_not_hide_it(run, name):
    edit, file, words = DAMAGES[name]
    edit(run)
    assert refusal(run).startswith(file)
    with pytest.raises(EvidenceError) as raised:
        rehash(run)
        audit_run(run)
    assert all(word in str(raised.value) for word in (file, *words)), raised.value


def test_a_run_and_its_archive_pass_whichever_zlib_compresses_them(run, monkeypatch):
    digest = audit_run(run).audit.digest
    monkeypatch.setattr(archives, "_zlib_is_classic", lambda: False)
    monkeypatch.setattr(archives, "gzipped", partial(gzip.compress, compresslevel=1))
    (archive := run.with_name("run.tar.xz")).write_bytes(archives.packed(audit_run(run).run))
    with open_run(archive) as opened, tarfile.open(archive) as members:
        assert not [name for name in members.getnames() if name.endswith(".gz")]
        assert (opened.audited.run.folder.path / ROUND).read_bytes() != (run / ROUND).read_bytes()
        assert opened.audited.audit.digest == digest


def test_an_edited_source_fails_though_its_frozen_hash_is_edited_too(run):
    (run / SOURCE).write_text("// something else\n")
    with editing(run / "provenance.json") as provenance:
        provenance["identity"]["sources"]["variants/a/kernel.cpp"] = file_hash(run / SOURCE)
    assert "its own digest" in refusal(run)
    rehash(run)
    assert "not this run's" in refusal(run)


def test_other_inputs_fail_without_the_whole_outputs(run):
    shutil.rmtree(run / "outputs")
    with editing(run / PILOT) as record:
        record["cases"][0]["inputs"][0] = "0" * 64
    seal(RunFolder(run))
    assert f"{PILOT}: {CASE}: its inputs" in refusal(run)


def test_a_whole_output_changed_between_the_kept_rows_fails(run):
    old = read_document(run / PILOT)["cases"][0]["outcomes"][0]["output"]
    values = np.fromfile(run / f"outputs/{old}.bin", np.float32)
    values[8 * 65 + 3] += 0.01
    values.tofile(run / f"outputs/{old}.bin")
    assert "has changed" in refusal(run)
    new = checksum(values)
    (run / f"outputs/{old}.bin").rename(run / f"outputs/{new}.bin")
    for file in (run / "raw").iterdir():
        text = gzip.decompress(file.read_bytes()).replace(old.encode(), new.encode())
        file.write_bytes(gzip.compress(text))
    rehash(run)
    assert "(8, 3)" in refusal(run)


@pytest.mark.parametrize("name", [ROUND, "outputs", "sources", "provenance.json"])
def test_no_link_is_followed_out_of_the_folder(run, name):
    (run / name).symlink_to(shutil.move(run / name, run.parent / "outside"))
    assert refusal(run).startswith(name)


def test_no_stored_path_is_followed_out_of_the_folder(run):
    (run.parent / "outside").write_text("")
    with editing(run / "provenance.json") as provenance:
        provenance["files"]["../outside"] = file_hash(run.parent / "outside")
        provenance["digest"] = digest_of(provenance)
    assert refusal(run) == "../outside: is missing"


def test_a_huge_file_is_refused_by_its_size(run):
    with (run / ROUND).open("wb") as stream:
        stream.truncate(1 << 36)
    assert "larger than" in refusal(run)


def test_unknown_fields_are_ignored(run):
    with editing(run / ROUND) as record:
        record["cases"][0]["of_a_later_release"] = [1, 2]
    rehash(run)
    assert audit_run(run).audit.depth == "full"


def places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.parametrize("name", [PILOT, ROUND])
def test_no_value_in_a_record_ends_the_audit_in_a_traceback(run, name):
    original, rng = read_document(run / name), random.Random(name)
    odd = {int: [0, -1, 2**62], float: [0.0, 1e308, 1e-320], str: ["", "twin", "a"], list: [[]]}
    odd[type(None)] = [{"cause": "wrong", "message": ""}]
    refused = 0
    for _ in range(120):
        record = copy.deepcopy(original)
        for node, key in rng.sample(list(places(record["cases"][0])), rng.choice([1, 2])):
            node[key] = rng.choice(odd.get(type(node[key]), [None]))
        write_document(run / name, record)
        rehash(run)
        refused += 1
        with suppress(EvidenceError):
            audit_run(run)
            refused -= 1
    assert refused > 60


@pytest.mark.parametrize("seed", [1, 2])
def test_the_hash_of_a_large_input_is_checked_too(seed):
    plan = Study("s", "", "cpu", (), (), (), protocol=Protocol(seed=seed))
    problem = OPERATORS["softmax"].problem((1024, 8193), "float16")
    read = Inputs(problem).reader(seed)
    values, first = read(0, problem.inputs[0].whole).copy(), read(0, range(4)).tobytes()
    pilot = CaseRecord(
        "", [], inputs=[checksum(values)], kept_inputs=[[Excerpt(0, array_key(first))]]
    )
    check_inputs(problem, pilot, {array_key(first): first}, read, plan)
    values[len(values) // 2] += 1
    pilot.inputs = [checksum(values)]
    with pytest.raises(EvidenceError, match="inputs"):
        check_inputs(problem, pilot, {array_key(first): first}, read, plan)
