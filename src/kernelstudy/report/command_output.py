"""Results as a terminal shows them."""

from collections.abc import Callable, Sequence

from kernelstudy.method.summary import Summary
from kernelstudy.model.records import BUILD, CaseRecord, Fault
from kernelstudy.report import cautions, scenarios
from kernelstudy.report.document import Table, names, numbers, printable, table
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables import headline, losses
from kernelstudy.report.tables.causes import explained
from kernelstudy.report.tables.planner import regret_table
from kernelstudy.report.tables.sweeps import all_swept
from kernelstudy.report.tables.whole_step import step_sentences
from kernelstudy.report.wording import (
    counted,
    interval_text,
    ratio_text,
    significant,
    some_of,
)
from kernelstudy.store.run import Run

_MATRIX_LINES, _WORST, _REMARKS = 60, 10, 3


def print_results(run: Run, summary: Summary) -> None:
    results = Results(run, summary)
    print_wrapped(f"{run.plan.name}: {headline.scope(results)}")
    matrix, with_intervals = _matrix_lines(results)
    if matrix:
        legend = "A/B is A's time over B's; ? is inconclusive, - is skipped."
        if with_intervals:
            legend += " In brackets: the 95% interval."
        print_lines("", *matrix, legend)
    else:
        _print_digest(results)
    print()
    print_remarks(results)
    print("Geometric means over the cases:")
    for sentence in headline.sentences(results):
        print_wrapped(sentence, "  ")
    if predicted := step_sentences(results):
        print("Predicted for the whole step:")
        for sentence in predicted:
            print_wrapped(sentence, "  ")
    print()


def print_remarks(results: Results) -> None:
    for kind, remarks in (
        ("failed", losses.failures(results)),
        ("finding", losses.findings(results)),
        ("skipped", losses.skips(results)),
    ):
        for variant, cases, text in losses.gathered(results, remarks, _REMARKS):
            where = "" if kind == "skipped" else f" [{cases}]"
            print_wrapped(f"{kind}: {variant}: {text}{where}")
    for row in (rows := explained(results))[:_REMARKS]:
        print_wrapped(f"why: {row.pair}: {row.comparison.why} [{results.label(row.case)}]")
    if len(rows) > _REMARKS:
        print(f"why: the report has {len(rows) - _REMARKS} more")
    pilots = {results.label(history.case): history.pilot for history in results.histories}
    _print_reproductions(list(pilots.values()))
    for refusal in scenarios.refusals(pilots):
        print_wrapped(f"note: {refusal}")
    _print_choices(results)
    for caution in all_cautions(results):
        print_wrapped(f"note: {caution}")


def all_cautions(results: Results) -> list[str]:
    return cautions.cautions(results) + headline.warnings(results)


def _print_choices(results: Results) -> None:
    swept = list(all_swept(results))
    for found in swept[:_WORST]:
        if found.sweep.winner:
            winner = results.plan.described(found.sweep.winner)
            print_wrapped(f"winner: {winner} [{results.label(found.case)}]")
    if len(swept) > _WORST:
        print(f"winner: the report has {len(swept) - _WORST} more")
    if unbuilt := sum(list(found.states().values()).count("not built") for found in swept):
        print(f"note: a setting did not build {counted(unbuilt, 'time')}; the report says why")
    for auto in (variant.auto for variant in results.plan.variants if variant.auto):
        for regrets in regret_table(results, auto) if auto.calibration else ():
            print_lines("", *table_lines(regrets), "")


def _cell(row: CaseComparison, intervals: bool) -> str:
    verdict = row.comparison.verdict
    mark = {"inconclusive": "?", "skipped": "-"}.get(verdict, verdict)
    interval = interval_text(row.comparison) if intervals else ""
    return " ".join(filter(None, [ratio_text(row.comparison), interval and f"[{interval}]", mark]))


def _matrix_lines(results: Results) -> tuple[list[str], bool]:
    """The lines, or none if they would be too many; and whether they show intervals."""
    if len(results.cases) >= _MATRIX_LINES:
        return [], False
    intervals = any(row.comparison.ci_low is not None for row in results.rows)
    lines = list(table_lines(_matrix(results, intervals)))
    if "" in lines:  # the table was too wide, and was split
        intervals = False
        lines = list(table_lines(_matrix(results, intervals)))
    return lines if len(lines) <= _MATRIX_LINES else [], intervals


def _matrix(results: Results, intervals: bool) -> Table:
    subject = results.subjects[0]
    rows = [
        [
            results.label(case),
            significant(summary.times_us.get(subject)),
            *(
                _cell(CaseComparison(case, summary, found), intervals)
                for found in summary.comparisons
            ),
        ]
        for case, summary in results.cases
    ]
    pairs = (f"{a}/{b}" for a, b in results.plan.compare)
    return table("", [*names("case"), *numbers(f"{subject} (us)"), *names(*pairs)], rows)[0]


def _print_digest(results: Results) -> None:
    """Print the means and the worst losses of a study that is too large to list."""
    for means in headline.means_table(results, "operator"):
        print_lines("", f"{means.title} (the report has every case):", *table_lines(means))
    lost = losses.slower(results)
    shown = losses.worst_of_each(lost, _WORST)
    rows = [[results.label(row.case), row.pair, ratio_text(row.comparison)] for row in shown]
    for worst in table("", [*names("case", "A/B"), *numbers("ratio")], rows):
        title = f"Slower in {counted(len(lost), 'comparison')}; the worst:"
        print_lines("", title, *table_lines(worst))


def print_checks(cases: Sequence[CaseRecord], described: Callable[[str], str] = str) -> None:
    found = ((case.case, outcome) for case in cases for outcome in case.outcomes)
    unchecked = {case.case for case in cases if case.cannot_tell}
    for name, own in grouped(found, lambda item: item[1].variant).items():
        variant = described(name)
        if passed := [o for case, o in own if o.live and case not in unchecked]:
            worst = max((error for o in passed for error in o.errors.values()), default=0)
            print_wrapped(
                f"{variant}: ok in {len(passed)} of {counted(len(own), 'case')}, "
                f"worst error {worst:.2f} of the bound"
            )
        remarks = [
            *((_fault_text(o.fault), case) for case, o in own if o.fault),
            *((f"finding: {finding}", case) for case, o in own for finding in o.findings),
            *((f"skipped: {o.skipped}", case) for case, o in own if o.skipped),
            *(("not checked", case) for case, o in own if o.live and case in unchecked),
        ]
        for text, group in grouped(remarks, lambda remark: remark[0]).items():
            print_wrapped(f"{variant}: {text} [{some_of([case for _, case in group], len(own))}]")
    _print_scenarios(cases)
    _print_reproductions(cases)
    for doubt in cautions.doubts({case.case: case for case in cases}):
        print_wrapped(f"note: {doubt}")


def _print_scenarios(pilots: Sequence[CaseRecord]) -> None:
    by_case = {pilot.case: pilot for pilot in pilots}
    for text in (*scenarios.that_ran(by_case), *scenarios.refusals(by_case)):
        print_wrapped(text)


def _print_reproductions(pilots: Sequence[CaseRecord]) -> None:
    for heading, code in scenarios.reproductions(pilots):
        print_lines(heading, *(f"    {line}" for line in printable(code).splitlines()))


def _fault_text(fault: Fault) -> str:
    return str(fault) if fault.cause == BUILD else f"failed: {fault}"
