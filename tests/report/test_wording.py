import pytest

from kernelstudy.report.wording import extent_text


@pytest.mark.parametrize(
    ("values", "text"),
    [([], ""), ([3, 3], "3"), ([128, 32, 64], "32 to 128"), ([0.5, 2.0], "0.5 to 2")],
)
def test_an_extent_has_only_the_ends_that_differ(values, text):
    assert extent_text(values) == text
