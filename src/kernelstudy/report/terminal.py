"""Results as a terminal shows them: plain text in 100 columns, the same when piped."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from kernelstudy.method.summary import Summary
from kernelstudy.model.records import BUILD, CaseRecord, Fault
from kernelstudy.report import against, headline
from kernelstudy.report.document import Table, names, numbers, one_line, table
from kernelstudy.report.planning import regret_table
from kernelstudy.report.results import Results, Row, grouped
from kernelstudy.report.sweeps import all_swept
from kernelstudy.report.wording import (
    clipped,
    counted,
    interval_text,
    ratio_text,
    significant,
    some_of,
)
from kernelstudy.store.run import Run

WIDTH = 100
_MATRIX_LINES, _WORST, _REMARKS = 60, 10, 3
_LABEL_WIDTH = 56


def print_results(run: Run, summary: Summary) -> None:
    results = Results(run, summary)
    print_wrapped(f"{run.plan.name}: {headline.scope(results)}")
    matrix = list(table_lines(_matrix(results, intervals=True)))
    if len(matrix) > 1 + len(results.cases):
        matrix = list(table_lines(_matrix(results, intervals=False)))
    if len(matrix) <= _MATRIX_LINES:
        legend = "A/B is A's time over B's; ? is inconclusive, - is skipped."
        legend += " In brackets: the 95% interval." * any(" to " in line for line in matrix)
        print("", *matrix, legend, sep="\n")
    else:
        _print_digest(results)
    print()
    for kind, remarks in (
        ("failed", against.failures(results)),
        ("finding", against.findings(results)),
        ("skipped", against.skips(results)),
    ):
        for variant, cases, text in against.gathered(results, remarks, _REMARKS):
            print_wrapped(f"{kind}: {variant}: {text}" + f" [{cases}]" * (kind != "skipped"))
    _print_choices(results)
    for caution in against.cautions(results) + headline.warnings(results):
        print_wrapped(f"note: {caution}")
    print("Geometric means over the cases:")
    for sentence in headline.sentences(results):
        print_wrapped(sentence, "  ")
    print()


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
            print("", *table_lines(regrets), "", sep="\n")


def _cell(row: Row, intervals: bool) -> str:
    verdict = row.comparison.verdict
    mark = {"inconclusive": "?", "skipped": "-"}.get(verdict, verdict)
    interval = interval_text(row.comparison) if intervals else ""
    return " ".join(filter(None, [ratio_text(row.comparison), interval and f"[{interval}]", mark]))


def _matrix(results: Results, intervals: bool) -> Table:
    subject = results.subjects[0]
    rows = [
        [
            results.label(case),
            significant(summary.times_us.get(subject)),
            *(_cell(Row(case, summary, found), intervals) for found in summary.comparisons),
        ]
        for case, summary in results.cases
    ]
    pairs = (f"{a}/{b}" for a, b in results.plan.compare)
    return table("", [*names("case"), *numbers(f"{subject} (us)"), *names(*pairs)], rows)[0]


def _print_digest(results: Results) -> None:
    """Of a study too large to list."""
    for means in headline.means_table(results, "operator"):
        print("", f"{means.title} (the report has every case):", *table_lines(means), sep="\n")
    lost = against.slower(results)
    shown = against.worst_of_each(lost, _WORST)
    rows = [[results.label(row.case), row.pair, ratio_text(row.comparison)] for row in shown]
    for worst in table("", [*names("case", "A/B"), *numbers("ratio")], rows):
        title = f"Slower in {counted(len(lost), 'comparison')}; the worst:"
        print("", title, *table_lines(worst), sep="\n")


def print_checks(cases: Sequence[CaseRecord], described: Callable[[str], str] = str) -> None:
    found = ((case.case, outcome) for case in cases for outcome in case.outcomes)
    for name, own in grouped(found, lambda item: item[1].variant).items():
        variant = described(name)
        if passed := [outcome for _, outcome in own if outcome.live]:
            worst = max((error for o in passed for error in o.errors.values()), default=0)
            print_wrapped(
                f"{variant}: ok in {len(passed)} of {counted(len(own), 'case')}, "
                f"worst error {worst:.2f} of the bound"
            )
        remarks = [
            *((_fault_text(o.fault), case) for case, o in own if o.fault),
            *((f"finding: {finding}", case) for case, o in own for finding in o.findings),
            *((f"skipped: {o.skipped}", case) for case, o in own if o.skipped),
        ]
        for text, group in grouped(remarks, lambda remark: remark[0]).items():
            print_wrapped(f"{variant}: {text} [{some_of([case for _, case in group], len(own))}]")


def _fault_text(fault: Fault) -> str:
    return f"not built: {fault.message}" if fault.cause == BUILD else f"failed: {fault}"


def print_wrapped(text: str, indent: str = "") -> None:
    lines = textwrap.wrap(
        one_line(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_on_hyphens=False,
    )
    print(*lines, sep="\n")


def table_lines(table: Table) -> Iterator[str]:
    """Columns that do not fit go to a further table, which repeats the first. Prose wraps."""
    rows = [
        [one_line(text) for text in row] for row in ([c.title for c in table.columns], *table.rows)
    ]
    rows = [[clipped(row[0], _LABEL_WIDTH), *row[1:]] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    parts = [[0]]
    for index in range(1, len(widths)):
        used = sum(widths[column] + 2 for column in parts[-1])
        if table.columns[index].kind == "prose" and WIDTH - used >= 12:
            widths[index] = min(widths[index], WIDTH - used)
        if used + widths[index] > WIDTH and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(index)
    for number, part in enumerate(parts):
        yield from [""] * (number > 0)
        for row in rows:
            cells = [textwrap.wrap(row[index], max(1, widths[index])) or [""] for index in part]
            for line in range(max(map(len, cells))):
                yield "  ".join(
                    format(
                        "".join(cell[line : line + 1]),
                        f"{'>' if table.columns[index].kind == 'number' else '<'}{widths[index]}",
                    )
                    for index, cell in zip(part, cells, strict=True)
                ).rstrip()
