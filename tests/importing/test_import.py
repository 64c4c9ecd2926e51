import csv
import gzip
import json
import random
import statistics

import pytest
from studykit import ROOT, runs, summary_rows

from kernelstudy.audit.auditing import audit_run
from kernelstudy.base.errors import EvidenceError, InputError
from kernelstudy.cli.main import main
from kernelstudy.importing.importer import import_run
from kernelstudy.store.folder import RunFolder
from kernelstudy.store.seal import write_provenance

DATA = ROOT.parent / "shared" / "data"
CLEAN = "case,round,variant,time_us\n" + "".join(
    f"17x65,{r},new,{1000.25 + r}\n17x65,{r},old,{2000.5 + 3 * r}\n" for r in range(6)
)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines(keepends=True)


def imported(folder, content, compare=("new/old",), **options):
    file = folder / "times.csv"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return import_run([file], compare, folder, **options)


def in_unit(unit, exponent):
    return LINES[0].replace("us", unit) + "".join(f"{x.strip()}e{exponent}\n" for x in LINES[1:])


@pytest.mark.skipif(not DATA.is_dir(), reason="the published M1 samples are not here")
def test_published_samples_give_their_published_figures(tmp_path):
    file = DATA / "m1-rmsnorm-samples.csv"
    pairs = ["candidate/baseline", "candidate/inductor"]
    assert main(["import", str(file), "--compare", *pairs, "--out", str(tmp_path)]) == 0
    found = {(row["case"], row["denominator"]): row for row in summary_rows(tmp_path)}
    with (DATA / "m1-rmsnorm-expected.csv").open() as stream:
        for wanted in csv.DictReader(stream):
            row = found[wanted["case"], wanted["denominator"]]
            assert {key: row[key] for key in wanted} == wanted
    assert found["129x768", "baseline"]["verdict"] in ("same", "inconclusive")


def test_the_command_gives_a_run_that_audits_and_a_report_with_its_caveats(tmp_path):
    file = tmp_path / "Mes données.csv.gz"
    file.write_bytes(gzip.compress(CLEAN.encode()))
    assert main(["import", str(file), "--compare", "new/old", "--out", str(tmp_path)]) == 0
    (run,) = runs(tmp_path)
    assert run.parent.name == "Mes-donnees"
    assert audit_run(run).audit.depth == "samples"
    assert [row["verdict"] for row in summary_rows(tmp_path)] == ["faster"]
    (tables,) = tmp_path.glob("reports/*/*/tables.md")
    assert "not checked" in tables.read_text() and "independent" in tables.read_text()


def test_shuffled_blocks_and_samples_give_the_median_of_medians(tmp_path):
    rng = random.Random(1)
    sizes = {(r, b): rng.randint(1, 4) for r in range(7) for b in range(rng.randint(1, 5))}
    times = {
        (v, *at): [rng.uniform(1, 9) for _ in range(n)] for at, n in sizes.items() for v in "ab"
    }
    rows = [f"c,{v},{r},{b},{i},{t}" for (v, r, b), ts in times.items() for i, t in enumerate(ts)]
    rng.shuffle(rows)
    text = "\n".join(["case,variant,round,block,sample,time_us", *rows])
    (case,) = audit_run(imported(tmp_path, text, ["a/b"])).summary.cases
    median = statistics.median
    assert case.comparisons[0].round_ratios == tuple(
        median(median(times["a", r, b]) / median(times["b", r, b]) for r, b in sizes if r == round)
        for round in range(7)
    )
    assert case.times_us["a"] == median(
        median(t for r, b in sizes if r == round for t in times["a", r, b]) for round in range(7)
    )


FORMS = {
    "semicolons and decimal commas": GERMAN,
    "thousands marks": GERMAN.replace(";100", ";1.00").replace(";20", ";2.0"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "a title in windows-1252": ("sep=;\nMessungen für case;;;\n\n" + GERMAN).encode("cp1252"),
    "utf-32": CLEAN.encode("utf-32"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "letter case": CLEAN.upper().replace("X", "x").replace("TIME_US", "Time (µs)"),
    "column order": "".join(",".join([*x.strip().split(",")[::-1], "note\n"]) for x in LINES),
    "spaces": CLEAN.replace(",", " , "),
    "joined files": "".join([*LINES[:5], LINES[0], *LINES[5:]]),
    "nanoseconds": in_unit("ns", 3),
    "milliseconds": in_unit("ms", -3),
    "seconds": in_unit("s", -6),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_a_spreadsheet_saves_it_gives_the_same_run(tmp_path, form):
    assert imported(tmp_path, FORMS[form]) == imported(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(
            (CLEAN.replace("1001.25", bad), ":4: time_us .* positive, finite")
            for bad in ("0", "-1", "nan", "inf", "1e999", "", "1_0", "fast", '"1,5"')
        ),
        (CLEAN + LINES[2], ":14: .* duplicate of line 3"),
        ("".join(LINES[:4] + LINES[5:]), ":4: .* unpaired: .* 0 of old"),
        (CLEAN + "other,0,new,1\n", ":14: .* unpaired"),
        (CLEAN.replace("1001.25", "1001,25"), ":4: has 5 fields"),
        (CLEAN + "17x65,6", ":14: has 2 fields"),
        (CLEAN.replace(",1,new", ",one,new"), ":4: round is 'one'"),
        (CLEAN.replace("time_us", "time"), ":1: the header has no column `time_us`"),
        (CLEAN.replace("time_us", "time_us,time_ms"), ":1: has both"),
        (CLEAN.replace("old", "olde"), "no variant 'old'.*Did you mean 'olde'"),
        (LINES[0], "no sample"),
        ("", "no header"),
        (b"PK\x03\x04...", "workbook"),
    ],
)
def test_a_bad_file_is_refused_by_line_and_leaves_nothing(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, content)
    assert not (tmp_path / "provenance").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["é", "Größe ½", "17×65 €", "“q”°"])
def test_a_short_file_keeps_its_names_in_any_promised_encoding(tmp_path, name, encoding):
    text = f"case,round,variant,Time (µs)\n{name},0,new,1\n{name},0,old,2\n"
    (case,) = audit_run(imported(tmp_path, text.encode(encoding))).summary.cases
    assert case.case == name


FORMULAS = ["=1+1", "'=1+1", "' =1+1", "-O2", "@a;+b", '"=x']


def with_names(names):
    quoted = ('"' + name.replace('"', '""') + '"' for name in names)
    return LINES[0] + "".join(f"{name},0,+new,1\n{name},0,old,2\n" for name in quoted)


def test_no_name_opens_as_a_formula_and_every_name_is_kept(tmp_path):
    run = imported(tmp_path, with_names(FORMULAS), ["+new/old"])
    lines = (run / "samples.csv").read_text().splitlines()
    cells = [cell for mark in ",;" for row in csv.reader(lines, delimiter=mark) for cell in row]
    assert not [cell for cell in cells if cell.lstrip('"').startswith(("=", "+", "-", "@"))]
    assert [case.case for case in audit_run(run).summary.cases] == FORMULAS
    assert import_run([run / "samples.csv"], ["+new/old"], tmp_path, "times") == run


def test_a_run_whose_names_were_stored_bare_still_audits(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("kernelstudy.store.imported.samples.guarded_name", str)
        run = imported(tmp_path, with_names(FORMULAS), ["+new/old"])
    assert "\n=1+1,+new," in (run / "samples.csv").read_text()
    assert [case.case for case in audit_run(run).summary.cases] == FORMULAS


def test_a_mark_that_could_be_either_is_not_guessed(tmp_path):
    text = "case;round;variant;time_us\nc;0;new;1.234\nc;0;old;617\n"
    with pytest.raises(InputError, match=r":2: .*--decimal"):
        imported(tmp_path, text)
    (case,) = audit_run(imported(tmp_path, text, decimal_mark=",")).summary.cases
    assert case.comparisons[0].ratio == 2


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("samples.csv", "1000.25", "1000.5", "imported"),
        ("samples.csv", "17x65,old,5", "17x65,old,4", "samples.csv:13: .* duplicate"),
        ("summary.json", '"faster"', '"slower"', "summary.json: .*verdict"),
    ],
)
def test_an_edit_fails_the_audit_even_with_its_hashes_recomputed(tmp_path, name, old, new, message):
    folder = RunFolder(imported(tmp_path, CLEAN))
    file = folder.path / name
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(EvidenceError, match=name):
        audit_run(folder.path)
    write_provenance(folder, folder.provenance())
    with pytest.raises(EvidenceError, match=message):
        audit_run(folder.path)


def test_an_imported_run_names_no_path(tmp_path):
    document = json.loads((imported(tmp_path, CLEAN) / "provenance.json").read_text())
    assert document["origin"] == "imported" and tmp_path.name not in json.dumps(document)


def test_many_samples_are_kept_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelstudy.store.seal.PLAIN_CSV_BYTES", 10)
    run = imported(tmp_path, CLEAN)
    assert "samples.csv.gz" in audit_run(run).run.provenance.files


def test_a_file_past_the_limit_on_rows_is_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelstudy.store.imported.samples.MAX_ROWS", len(LINES) - 1)
    assert imported(tmp_path, "Run 7\r\n" + CLEAN.replace("\n", "\r\n,,,\r\n")).is_dir()
    with pytest.raises(InputError, match=f"at most {len(LINES) - 1}"):
        imported(tmp_path, CLEAN.replace(",0,new", ",zero,new") + "other,0,new,1")


def test_a_link_is_unpacked_by_its_own_name(tmp_path):
    (tmp_path / "blob").write_bytes(gzip.compress(b"case,round,variant,time_us\nc,0,a,1\nc,0,b,2"))
    (tmp_path / "times.csv.gz").symlink_to("blob")
    run = import_run([tmp_path / "times.csv.gz"], ["a/b"], tmp_path)
    assert audit_run(run).summary.cases[0].comparisons[0].ratio == 0.5
