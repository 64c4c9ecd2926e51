import pytest

from kernelstudy.model.records import Fault
from kernelstudy.report.wording import extent_text, some_of


@pytest.mark.parametrize(
    ("values", "text"),
    [([], ""), ([3, 3], "3"), ([128, 32, 64], "32 to 128"), ([0.5, 2.0], "0.5 to 2")],
)
def test_an_extent_has_only_the_ends_that_differ(values, text):
    assert extent_text(values) == text


@pytest.mark.parametrize(
    ("labels", "text"), [("a", "a"), ("ab", "both cases"), ("abc", "all 3 cases")]
)
def test_all_cases_are_named_by_their_number(labels, text):
    assert some_of(list(labels), len(labels)) == text


@pytest.mark.parametrize(
    ("count", "end"), [((1, 1), "off"), ((1, 9), "is wrong"), ((2, 9), "are wrong")]
)
def test_a_count_of_wrong_elements_agrees_with_its_verb(count, end):
    assert str(Fault("wrong", "off", count=count)).endswith(end)
