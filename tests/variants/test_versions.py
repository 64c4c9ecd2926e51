import pytest

from kernelstudy.variants.versions import is_known_library


@pytest.mark.parametrize("name", ["liger_kernel", "Liger-Kernel", "liger.kernel"])
def test_a_library_is_known_in_any_spelling_that_pip_takes(name):
    assert is_known_library(name) and not is_known_library(f"{name}2")
