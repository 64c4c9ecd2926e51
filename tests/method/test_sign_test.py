import itertools
import random

import pytest

from kernelstudy.method.sign_test import is_systematic


@pytest.mark.parametrize(("share", "least", "most"), [(0.5, 0, 1), (0.9, 1960, 2000)])
def test_chance_is_hardly_ever_called_an_effect(share, least, most):
    draw = random.Random(0).random
    found = sum(is_systematic(draw() < share for _ in itertools.count()) for _ in range(2000))
    assert least <= found <= most


def test_ties_are_no_evidence_either_way():
    assert not is_systematic(itertools.repeat(None))
    assert is_systematic(itertools.cycle([None, True]))
