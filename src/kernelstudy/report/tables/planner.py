"""Tables of the params that `params: auto` chose, and how they compare with a sweep's best."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelstudy.method.summary import CaseSummary
from kernelstudy.model.study import Auto, Case, Variant, params_text
from kernelstudy.report.document import Block, Table, names, numbers, prose, table
from kernelstudy.report.results import Results, grouped
from kernelstudy.report.wording import significant

_FEWEST_RANKED = 3


@dataclass(frozen=True)
class Score:
    """How well the planner's cost model predicts one case's sweep."""

    errors: list[float]  # abs(predicted / measured - 1) for each setting's time
    rank_correlation: float | None


def planner_section(results: Results) -> list[Block]:
    blocks: list[Block] = []
    for variant in results.plan.variants:
        if variant.auto and variant.auto.calibration:
            blocks += [
                f"The planner chose the params of '{variant.name}' before any timing, from costs "
                f"fitted to {' and '.join(variant.auto.calibration)}. "
                f"They are frozen in sources/calibrations/{variant.name}.json.",
                *regret_table(results, variant.auto),
                *accuracy_table(results, variant.auto),
                *_choices_table(results, variant, variant.auto),
            ]
        elif variant.auto:
            blocks.append(
                f"'{variant.name}' asks for the planner, but this machine had no calibration "
                "for its compiler. Its params follow the general rules."
            )
    return blocks


def split_of(auto: Auto, case: Case) -> str:
    if (case.op, case.shape) in auto.fitted:
        return "fitted"
    return "held-out sizes" if case.op in dict(auto.fitted) else "held-out operators"


def regret_table(results: Results, auto: Auto) -> list[Table]:
    """How much slower the planner's choice is than a sweep's winner, for shipped kernels only."""
    shipped = {variant.name for variant in results.plan.variants if variant.shipped}
    swept = {variant.name for variant in results.plan.swept} & shipped
    found = (
        row
        for row in results.rows
        if row.comparison.numerator in shipped and row.comparison.denominator in swept
        if row.comparison.ratio and row.case.id in auto.chosen
    )
    groups = grouped(found, lambda row: (split_of(auto, row.case), row.case.boundary, row.pair))
    rows = []
    for key, group in groups.items():
        regrets = [(row.comparison.ratio or 1) - 1 for row in group]
        worst = group[regrets.index(max(regrets))].case
        figures = (f"{100 * pick(regrets):.1f}%" for pick in (statistics.median, max))
        rows.append([*key, str(len(group)), *figures, results.label(worst)])
    columns = [
        *names("split", "boundary", "A/B"),
        *(*numbers("cases", "median regret", "worst regret"), *prose("worst case")),
    ]
    note = (
        "Regret is A's time over that of the sweep's winner B, minus 1, in the fresh rounds. "
        "It is below zero where the planner's choice beat that winner."
    )
    return table("Regret", columns, rows, note)


def accuracy_table(results: Results, auto: Auto) -> list[Table]:
    scored = [(case, s) for case, summary in results.cases for s in _scores(auto, case, summary)]
    groups = grouped(scored, lambda item: (split_of(auto, item[0]), item[0].boundary))
    rows = []
    for key, group in groups.items():
        errors = sorted(error for _, score in group for error in score.errors)
        ranks = [s.rank_correlation for _, s in group if s.rank_correlation is not None]
        shares = statistics.median(errors), errors[len(errors) * 9 // 10]
        correlations = (f"{pick(ranks):.2f}" if ranks else "" for pick in (statistics.median, min))
        rows.append([*key, str(len(errors)), *(f"{100 * s:.0f}%" for s in shares), *correlations])
    columns = [
        *names("split", "boundary"),
        *numbers("times", "median error", "90th percentile", "median rank correlation", "lowest"),
    ]
    note = (
        "Against the time that selection measured for every setting of the sweep. "
        "The correlation is Spearman's, within each case."
    )
    return table("Prediction", columns, rows, note)


def _scores(auto: Auto, case: Case, summary: CaseSummary) -> Iterator[Score]:
    predicted_us = auto.predicted_us.get(case.id, {})
    for sweep in summary.sweeps:
        if tried := [t for t in sweep.tried if t.setting in predicted_us]:
            predictions = [predicted_us[t.setting] for t in tried]
            errors = [abs(us / t.time_us - 1) for us, t in zip(predictions, tried, strict=True)]
            yield Score(errors, _spearman(predictions, [t.to_winner for t in tried]))


def _spearman(first: Sequence[float], second: Sequence[float]) -> float | None:
    from scipy.stats import spearmanr

    if min(len(set(first)), len(set(second))) < _FEWEST_RANKED:
        return None
    return float(spearmanr(first, second).statistic)


def _choices_table(results: Results, variant: Variant, auto: Auto) -> list[Table]:
    rows = [
        [
            *(results.label(case), split_of(auto, case), params_text(auto.chosen[case.id])),
            significant(auto.predicted_us.get(case.id, {}).get(variant.name)),
            significant(summary.times_us.get(variant.name)),
        ]
        for case, summary in results.cases
        if case.id in auto.chosen
    ]
    columns = [*names("case", "split"), *prose("params"), *numbers("predicted (us)", "measured")]
    return table(f"Choices for {variant.name}", columns, rows)
