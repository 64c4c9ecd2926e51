"""Each load of a file gets its own helpers, however it asks for them."""

import sys

import pytest

from kernelstudy.base.modules import load_module


@pytest.mark.parametrize(
    "code",
    [
        "import importlib; found = importlib.import_module('helper')",
        "from importlib import import_module; found = import_module('.inner', 'pkg').helper",
        "import importlib.util as u; found = __import__(u.find_spec('helper').name, fromlist='_')",
        "from importlib.util import find_spec; found = find_spec('pkg.inner') and helper",
        "import importlib.metadata; importlib.metadata.version\n"
        "found = (lambda: importlib.import_module('pkg.inner').helper)()",
    ],
)
def test_importlib_finds_the_helper_that_an_import_statement_does(tmp_path, code):
    for name in ("one", "other"):
        (tmp_path / name / "pkg").mkdir(parents=True)
        (tmp_path / name / "pkg/inner.py").write_text("import helper")
        (tmp_path / name / "helper.py").write_text(f"name = {name!r}")
        (tmp_path / name / "kernel.py").write_text(f"import helper\n{code}")
        module = load_module(tmp_path / name / "kernel.py")
        assert module.found is module.helper and module.found.name == name
    assert not {"helper", "pkg"} & sys.modules.keys()
