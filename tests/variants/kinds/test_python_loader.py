"""What a Python variant's build leaves in its folder of extensions."""

import pytest

from kernelstudy.base.errors import MissingError
from kernelstudy.model.study import Variant
from kernelstudy.problems import OPERATORS
from kernelstudy.variants.kinds.python_loader import Callee


def test_failed_builds_are_forgotten_only_if_the_import_fails(tmp_path, monkeypatch):
    """The user may then install what the build lacked, and it must be tried again."""
    for name in ("TORCH_EXTENSIONS_DIR", "NUMBA_CACHE_DIR"):  # a build sets these
        monkeypatch.setenv(name, "")
    (failure := tmp_path / "extensions/a/some.failed").parent.mkdir(parents=True)
    failure.touch()
    (sources := tmp_path / "variants/a").mkdir(parents=True)

    def build(file, text):
        (sources / file).write_text(text)
        variant = Variant("a", "python", {"rmsnorm": f"variants/a/{file}:f"}, arrays="numpy")
        problem = OPERATORS["rmsnorm"].problem((3, 17), "float32")
        Callee(variant, problem, "e2e", tmp_path, tmp_path, "cpu").build("cpu", stand_in=False)

    build("falls_back.py", "def f(x, w): return x")
    assert failure.exists()
    with pytest.raises(MissingError):
        build("lacks.py", "import no_such_package")
    assert not failure.exists()
