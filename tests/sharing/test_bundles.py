import stat
import zipfile

import pytest
from reportkit import imported

from kernelstudy.cli.main import main
from kernelstudy.sharing import unpacking


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle")
    assert main(["bundle", str(imported(out, {"small": 0.5})), "--out", str(out)]) == 0
    return next(out.glob("theirs-*.zip"))


def repacked(bundle, file, edit=lambda name, data: data, extra=None):
    with zipfile.ZipFile(bundle) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, edit(name, source.read(name)))
        if extra:
            target.writestr(extra, "x")
    return file


def test_a_bundle_is_read_as_a_run_and_its_bytes_repeat(bundle, tmp_path, command):
    status, said = command("audit", bundle)
    assert status == 0 and "the report's tables" in said
    assert command("report", bundle, "--out", tmp_path)[0] == 0
    assert list(tmp_path.glob("reports/theirs/*/index.html"))
    assert command("bundle", bundle, "--out", tmp_path / "again.zip")[0] == 0
    assert (tmp_path / "again.zip").read_bytes() == bundle.read_bytes()


@pytest.mark.parametrize("edited", ["tables.md", "summary.json"])
def test_an_edit_inside_a_bundle_fails_its_audit(bundle, tmp_path, command, edited):
    def edit(name, data):
        return data.replace(b"faster", b"slower") if name.endswith(edited) else data

    status, said = command("audit", repacked(bundle, tmp_path / "b.zip", edit))
    assert status == 1 and edited in said


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("{tmp}/outside", "not a plain file"),
        ("{run}/../../../../outside", "not a plain file"),
        ("{run}/link", "not a plain file"),
        ("{run}/summary.json/under", "one name twice"),
        ("provenance/other/run/file", "exactly one run"),
    ],
)
def test_only_plain_files_of_one_run_are_unpacked(
    bundle, tmp_path, command, monkeypatch, name, words
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = "provenance/" + bundle.stem.replace("-", "/")
    member = zipfile.ZipInfo(name.format(tmp=tmp_path, run=run))
    member.external_attr = (stat.S_IFLNK if name.endswith("link") else stat.S_IFREG) << 16
    status, said = command("audit", repacked(bundle, tmp_path / "b.zip", extra=member))
    assert status == 1 and words in said
    assert [path.name for path in tmp_path.iterdir()] == ["b.zip"]


@pytest.mark.parametrize("top", ["", "theirs 2/"])
def test_a_bundle_that_finder_zipped_again_opens(bundle, tmp_path, command, top):
    with zipfile.ZipFile(bundle) as source, zipfile.ZipFile(tmp_path / "b.zip", "w") as target:
        for name in source.namelist():
            target.writestr(top + name, source.read(name))
            folder, _, file = (top + name).rpartition("/")
            target.writestr(f"__MACOSX/{folder}/._{file}", b"\0\5\x16\7")
        for parent in ("", "provenance/", f"{name.rpartition('/')[0]}/"):
            target.writestr(f"{top}{parent}.DS_Store", b"\0\0\0\1Bud1")
    assert command("audit", tmp_path / "b.zip") == command("audit", bundle)


def test_a_bundle_that_swells_is_refused(bundle, command, monkeypatch):
    monkeypatch.setattr(unpacking, "_ALWAYS_ALLOWED_BYTES", 0)
    monkeypatch.setattr(unpacking, "_EXPANSION", 1)
    status, said = command("audit", bundle)
    assert status == 1 and "unpacks" in said


def test_a_truncated_bundle_is_damage_and_another_file_is_a_mistake(bundle, tmp_path, command):
    (tmp_path / "cut.zip").write_bytes(bundle.read_bytes()[:2000])
    (tmp_path / "notes.txt").write_text("hello")
    assert [command("audit", tmp_path / name)[0] for name in ("cut.zip", "notes.txt")] == [1, 2]


@pytest.mark.parametrize("verb", ["bundle", "report"])
def test_nothing_is_written_into_the_run(tmp_path, command, verb):
    run = imported(tmp_path, {"small": 0.5})
    assert command(verb, run, "--out", run)[0] == 2 and command("audit", run)[0] == 0


def test_a_bundle_replaces_no_file_that_holds_anything_else(bundle, tmp_path, command):
    (tmp_path / "text.zip").write_text("mine")
    fuller = repacked(bundle, tmp_path / "fuller.zip", extra="notes.txt")
    for file in (tmp_path / "text.zip", fuller):
        before = file.read_bytes()
        assert command("bundle", bundle, "--out", file)[0] == 2 and file.read_bytes() == before
    assert command("bundle", bundle, "--out", repacked(bundle, tmp_path / "same.zip"))[0] == 0
