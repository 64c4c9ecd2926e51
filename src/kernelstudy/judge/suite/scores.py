"""A suite's results, and KernelBench's scores of them. docs/judge.md describes these as JSON.

pass@k is the chance that k of a problem's candidates include a right one. fast_p is the share of
problems whose first candidate is right, and over p times as fast as the reference.
"""

import math
import posixpath
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernelstudy.judge.candidates import REFERENCE
from kernelstudy.judge.verdicts import Candidate, Ratio

_SPEED_UPS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # the p of fast_p, as KernelBench reports
_DRAWS = (1, 2, 5, 10, 20, 50, 100)  # the k of pass@k, up to the most candidates of any problem


@dataclass(frozen=True)
class ProblemResult:
    problem: str
    candidates: list[Candidate]
    unjudged: list[str]  # the files of its candidates that have no verdict
    first: str | None  # the file of the candidate that fast_p counts
    error: str  # why the `unjudged` candidates have no verdict
    cautions: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.candidates) + len(self.unjudged)

    @property
    def right(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.right]


@dataclass(frozen=True)
class Scores:
    folder: str  # "" for the whole suite
    problems: int
    attempted: int  # the problems that have a candidate
    pass_at_k: dict[int, float]
    fast_p: dict[float, float]  # empty if nothing was timed
    fast_p_supported: dict[float, float]


@dataclass(frozen=True)
class SuiteResult:
    device: str
    scores: list[Scores]
    problems: list[ProblemResult]
    unmatched: dict[str, str]  # why each of these candidates has no problem
    report: str


def scores_of(problems: Sequence[ProblemResult], timed: bool) -> list[Scores]:
    """The scores of the whole suite, and then of each folder with candidates, such as a level."""
    folders: dict[str, list[ProblemResult]] = {}
    for problem in problems:
        folders.setdefault(posixpath.dirname(problem.problem) or ".", []).append(problem)
    parts = {"": list(problems)} | (folders if len(folders) > 1 else {})
    most = max(problem.count for problem in problems)
    draws = sorted({most, *(k for k in _DRAWS if k < most)})
    return [
        _scores(folder, part, draws, _SPEED_UPS if timed else ())
        for folder, part in parts.items()
        if any(problem.count for problem in part)
    ]


def _scores(
    folder: str, problems: Sequence[ProblemResult], draws: Sequence[int], steps: Sequence[float]
) -> Scores:
    counts = [(problem.count, len(problem.right)) for problem in problems if problem.count]
    firsts = [c for problem in problems for c in problem.right if c.file == problem.first]
    measured, supported = list(map(speed_up, firsts)), list(map(least_speed_up, firsts))
    return Scores(
        folder,
        len(problems),
        len(counts),
        {k: statistics.fmean(pass_at(k, *count) for count in counts) for k in draws},
        {p: sum(found > p for found in measured) / len(problems) for p in steps},
        {p: sum(found > p for found in supported) / len(problems) for p in steps},
    )


def pass_at(k: int, count: int, right: int) -> float:
    """The chance that k of `count` candidates, or all if there are fewer, include a right one."""
    k = min(k, count)
    return 1 - math.comb(count - right, k) / math.comb(count, k)


def speed_up(candidate: Candidate, baseline: str = REFERENCE) -> float:
    """The geometric mean over cases of baseline time / candidate time. 0 if any is missing."""
    return _inverse_mean([case.against[baseline].ratio for case in candidate.cases])


def least_speed_up(candidate: Candidate) -> float:
    """The speed-up over the reference, taken at the slow end of each case's 95% interval."""
    return _inverse_mean([_slow_end(case.against[REFERENCE]) for case in candidate.cases])


def _slow_end(ratio: Ratio) -> float | None:
    """The upper end of the ratio's interval. It counts as at least 1 unless the verdict is faster.

    A gain that is within the measurement's noise, or under the margin (2% by default), thus does
    not count as a speed-up.
    """
    return ratio.ci_high and (ratio.ci_high if ratio.verdict == "faster" else max(ratio.ci_high, 1))


def _inverse_mean(ratios: Sequence[float | None]) -> float:
    known = [ratio for ratio in ratios if ratio]
    if not known or len(known) < len(ratios):
        return 0.0
    return 1 / math.prod(math.pow(ratio, 1 / len(known)) for ratio in known)
