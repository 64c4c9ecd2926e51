import numpy as np
import pytest
from foreignkit import DRAW, SAMPLER, TOP_K, write

from kernelstudy import Judge
from kernelstudy.judge.candidates import Asked, snapshot_of
from kernelstudy.problems.foreign.sampling import chances_of, odds_of

torch = pytest.importorskip("torch")

PROBS = torch.tensor([[0.125, 0.5, 0.125, 0.0625, 0.1875]])


def first_few(probs, count):
    indices = probs.topk(count).indices
    return torch.zeros_like(probs).scatter(1, indices, probs.gather(1, indices)).multinomial(1)


def nucleus(probs, top_p):
    return first_few(probs, int((probs.sort(descending=True).values.cumsum(1) < top_p).sum()) + 1)


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    write(folder := tmp_path_factory.mktemp("sampler"), {"p.json": SAMPLER})
    with Judge(folder / "p.json", set={"rows": 16}, device="cpu", check=True) as made:
        yield made


@pytest.mark.long
@pytest.mark.parametrize(
    ("draw", "scenario"),
    [
        (DRAW, None),
        ("(kept / torch.empty_like(kept).exponential_().clamp_min(1e-30)).argmax(1)", None),
        (DRAW.replace("kept", "probs * 0 + 1"), "timed"),
        ("kept.argmax(1)", "distribution"),
        (DRAW.replace("kept", "kept ** 0.5"), "distribution"),
        (DRAW.replace("1)", "1, generator=torch.Generator())"), "distribution"),
    ],
)
def test_a_sampler_is_judged_by_its_odds(judge, draw, scenario):
    result = judge(source=TOP_K.replace(DRAW, draw))
    assert result.verdict == ("wrong" if scenario else "right")
    assert [failure.input_class for failure in result.failures] == [scenario] * bool(scenario)


@pytest.mark.parametrize(
    ("function", "limit", "allowed"),
    [
        (first_few, 2, [1, 4]),
        (first_few, 3, [0, 1, 2, 4]),
        (nucleus, 0.4, [1]),
        (nucleus, 0.4999, [1, 4]),
    ],
)
def test_an_index_is_allowed_at_a_tie_or_within_a_rounding(function, limit, allowed):
    odds = odds_of(function, [PROBS, limit])
    assert np.flatnonzero(odds.allowed).tolist() == allowed
    assert bool(odds.slack > 1e-3) == (len(allowed) > np.count_nonzero(odds.chances))


def test_each_element_gets_the_chances_of_its_own_draw():
    def mixed(probs):
        early, late = probs[0].multinomial(1), probs[0].flip(0).multinomial(1)
        return torch.cat([late, probs.argmax(1), early])

    row = PROBS[0].tolist()
    assert chances_of(mixed, [PROBS]).tolist() == [row[::-1], [0, 1, 0, 0, 0], row]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.multinomial(1) + 1,
        lambda x: x.argsort().gather(1, x.multinomial(1)),
        lambda x: x.multinomial(2),
        lambda x: (x * torch.rand_like(x)).multinomial(1),
        lambda x: (x.multinomial(1), x),
    ],
)
def test_any_other_use_of_random_numbers_has_no_odds(function):
    assert chances_of(function, [PROBS]) is None


def test_right_draws_fit_and_a_neglected_range_does_not():
    rng, odds = np.random.default_rng(0), odds_of(lambda x: x.multinomial(1), [torch.rand(1, 500)])
    chances = odds.chances[0].astype(float)
    draws = rng.choice(500, (200, 2000, 1), p=chances / chances.sum())
    assert max(odds.misfit(one, rng) for one in draws) < 1
    assert odds.misfit(draws[0][draws[0] < 400][:, None], rng) > 1


def test_a_sampler_gets_no_hard_inputs(tmp_path, monkeypatch):
    write(tmp_path, {"p.json": SAMPLER})
    monkeypatch.chdir(tmp_path)
    (case,) = snapshot_of(Asked(tmp_path / "p.json", "cpu", 10, {"rows": 16}), {}).study.cases
    assert case.problem.samples and case.problem.hard == ()
