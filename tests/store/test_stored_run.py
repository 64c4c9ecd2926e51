"""What a real run holds, and the schemas that describe it."""

import getpass
import gzip
import json
import re
import socket
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from studykit import ROOT, SMALL_STUDY
from trustkit import needs_compiler, read_document, real_run

from kernelstudy.sharing.schemas import FOLDER, schemas

STUDIES = sorted([*ROOT.glob("studies/*.yaml"), *ROOT.glob("examples/gallery/*.yaml")])


def validator(name):
    return Draft202012Validator(json.loads((FOLDER / f"{name}.schema.json").read_text()))


def test_the_schemas_are_current():
    stored = {file.name: json.loads(file.read_text()) for file in FOLDER.iterdir()}
    assert stored == schemas(), "run: python -m kernelstudy.sharing.schemas"
    for schema in stored.values():
        Draft202012Validator.check_schema(schema)


@needs_compiler
def test_every_json_file_of_a_run_has_a_format_and_fits_its_schema(tmp_path_factory):
    files = list(real_run(tmp_path_factory.getbasetemp()).rglob("*.json*"))
    assert len(files) == 6
    for file in files:
        check = validator("record" if file.parent.name == "raw" else file.stem)
        check.validate(document := read_document(file))
        del document["format"]
        assert not check.is_valid(document)


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.stem)
def test_a_shipped_study_fits_the_schema(file):
    validator("study").validate(YAML(typ="safe", pure=True).load(file))


@pytest.mark.parametrize(
    ("old", "new"),
    [("ops:", "opps:"), ("17x65", "17y65"), ("{cpp:", "{arrays: mlx, cpp:"), ("2,", "0,")],
)
def test_the_study_schema_refuses_a_mistake(old, new):
    load = YAML(typ="safe", pure=True).load
    assert validator("study").is_valid(load(SMALL_STUDY))
    assert not validator("study").is_valid(load(SMALL_STUDY.replace(old, new)))


@needs_compiler
def test_a_run_holds_no_absolute_path_user_or_host(tmp_path_factory):
    """Its study gives absolute paths as a source, a flag, a param, and in the question."""
    base = tmp_path_factory.getbasetemp()
    run = real_run(base)
    names = "|".join(map(re.escape, [getpass.getuser(), socket.gethostname()]))
    folders = "|".join(re.escape(f"{path}/") for path in (base, ROOT, Path.home(), "/usr", "/tmp"))
    private = re.compile(rf"(?<![\w+/=])(?:{names})(?![\w+/=])|{folders}")
    for file in run.rglob("*"):
        assert not private.search(str(file.relative_to(run)))
        if file.is_file() and file.parent.name != "outputs":
            data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            assert not private.findall(data.decode()), file
