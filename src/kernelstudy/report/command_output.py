"""Print the results of `run` and `check` in the terminal."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from kernelstudy.method.summary import Summary
from kernelstudy.model.records import BUILD, CaseRecord, Fault, Outcome
from kernelstudy.report import cautions, scenarios
from kernelstudy.report.answer import claims
from kernelstudy.report.document import Table, names, numbers, printable, table
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines, wrapped
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.tables import headline, losses
from kernelstudy.report.tables.causes import explained
from kernelstudy.report.tables.losses import Remark, gathered, remark_of
from kernelstudy.report.tables.planner import regret_table
from kernelstudy.report.tables.sweeps import all_swept
from kernelstudy.report.wording import counted, in_cases, interval_text, ratio_text, significant
from kernelstudy.store.run import Run

_MATRIX_LINES, _WORST, _CAUSES = 30, 10, 3
_MARKS = {"inconclusive": "?", "skipped": "-"}


def print_results(run: Run, summary: Summary) -> None:
    results = Results(run, summary)
    print()
    for claim in claims(results):
        print_wrapped(claim.text)
        if claim.detail:
            print_lines(*wrapped(claim.detail, "  ", ""))
    print()
    print_wrapped(f"{run.plan.name}: {headline.scope(results)}")
    if matrix := _matrix_lines(results):
        print_lines(*matrix)
    else:
        _print_digest(results)
    print()
    print_remarks(results)


def print_remarks(results: Results) -> None:
    for line in remark_lines(results):
        print_wrapped(line)
    _print_reproductions(list(results.pilots.values()))
    _print_choices(results)
    for note in (*scenarios.refusals(results.pilots), *all_cautions(results)):
        print_wrapped(f"note: {note}")


def remark_lines(results: Results) -> Iterator[str]:
    """Yield lines on why one variant is faster, then on each failure, finding and skip.

    A *finding* is a fault that is reported, but does not stop the variant from being timed.
    """
    total = len(results.cases)
    rows = [r for r in explained(results) if r.comparison.denominator not in results.copies(r.case)]
    causes = grouped(rows, lambda row: (row.pair, row.comparison.why))
    for (pair, why), alike in list(causes.items())[:_CAUSES]:
        which = f"{pair}: " if len(results.plan.compare) > 1 else ""
        yield f"why: {which}{why}{in_cases([results.label(row.case) for row in alike], total)}"
    if len(causes) > _CAUSES:
        yield f"why: and {counted(len(causes) - _CAUSES, 'other cause')}, in the summary's `why`"
    for kind, remarks, limit in (
        ("failed", losses.failures(results), _CAUSES),
        ("finding", losses.findings(results), 1),
        ("skipped", losses.skips(results), 1),
    ):
        for variant, cases, text in gathered(remarks, total, limit):
            where = "" if kind == "skipped" or total == 1 else f" [{cases}]"
            yield f"{kind}: {variant}: {text}{where}"


def all_cautions(results: Results) -> list[str]:
    return [caution.text for caution in cautions.cautions(results)]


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
    interval = interval_text(row.comparison) if intervals else ""
    # The two longest verdicts get a mark, so that more comparisons fit on a line.
    verdict = _MARKS.get(row.comparison.verdict, row.comparison.verdict)
    return " ".join(
        filter(None, [ratio_text(row.comparison), interval and f"[{interval}]", verdict])
    )


def _matrix_lines(results: Results) -> list[str]:
    """A line for each case and a legend, or nothing if that would be too many lines."""
    if len(results.cases) >= _MATRIX_LINES:
        return []
    has_intervals = any(row.comparison.ci_low is not None for row in results.rows)
    # A table that is too wide comes back in parts, with a blank line between them. To avoid that,
    # drop the intervals, and then the ratios to the copy baseline.
    for intervals, copies in ((has_intervals, True), (False, True), (False, False)):
        if "" not in (lines := list(table_lines(_matrix(results, intervals, copies)))):
            break
    verdicts = {row.comparison.verdict for row in results.rows}
    legend = [
        "A/B is A's time over B's",
        *(["in brackets is its 95% interval"] if intervals else []),
        *(f"{mark} is {verdict}" for verdict, mark in _MARKS.items() if verdict in verdicts),
    ]
    return [*lines, f"{'; '.join(legend)}."] if len(lines) <= _MATRIX_LINES else []


def _matrix(results: Results, intervals: bool, copies: bool) -> Table:
    subject = results.subjects[0]
    left_out = () if copies else results.copies(results.plan.cases[0])
    pairs = [pair for pair in results.plan.compare if pair[1] not in left_out]
    rows = [
        [
            results.label(case),
            significant(summary.times_us.get(subject)),
            *(_cell(results.paired[(case.id, *pair)], intervals) for pair in pairs),
        ]
        for case, summary in results.cases
    ]
    columns = [*names("case"), *numbers(f"{subject} (us)"), *names(*map("/".join, pairs))]
    return table("", columns, rows)[0]


def _print_digest(results: Results) -> None:
    """Print the means and the worst losses of a study that is too large to list."""
    for means in headline.means_table(results, "operator"):
        print_lines(f"{means.title} (the report has every case):", *table_lines(means))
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
            worst = max(map(_worst_passed, passed))
            print_wrapped(
                f"{variant}: ok in {len(passed)} of {counted(len(own), 'case')}, "
                f"worst error {worst:.2f} of the bound"
            )
        remarks = (r for case, o in own for r in _check_remarks(o, case, case in unchecked))
        for _, labels, text in gathered(remarks, len(own)):
            print_wrapped(f"{variant}: {text}" + (f" [{labels}]" if len(own) > 1 else ""))
    _print_reproductions(cases)
    pilots = {pilot.case: pilot for pilot in cases}
    for text in scenarios.that_ran(pilots):
        print_wrapped(text)
    for note in (*scenarios.refusals(pilots), *cautions.doubts(pilots)):
        print_wrapped(f"note: {note}")


def _worst_passed(outcome: Outcome) -> float:
    """The largest error over its bound, leaving out inputs whose failure gets its own line."""
    found = {finding.input_class for finding in outcome.findings}
    return max((error for name, error in outcome.errors.items() if name not in found), default=0)


def _check_remarks(outcome: Outcome, case: str, is_unchecked: bool) -> Iterator[Remark]:
    def labelled(label: str, fault: Fault) -> Remark:
        return replace(remark_of(outcome.variant, fault, case), text=f"{label}{fault}")

    if outcome.fault:
        yield labelled("" if outcome.fault.cause == BUILD else "failed: ", outcome.fault)
    for finding in outcome.findings:
        yield labelled("finding: ", finding)
    if outcome.skipped:
        yield Remark(outcome.variant, f"skipped: {outcome.skipped}", case)
    if outcome.live and is_unchecked:
        yield Remark(outcome.variant, "not checked", case)


def _print_reproductions(pilots: Sequence[CaseRecord]) -> None:
    for heading, code in scenarios.reproductions(pilots):
        print_lines(heading, *(f"    {line}" for line in printable(code).splitlines()))
