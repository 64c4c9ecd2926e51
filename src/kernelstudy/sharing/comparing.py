"""Compare the verdicts and ratios of two runs. Their absolute times are never compared."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict

from kernelstudy.audit.result import Audited
from kernelstudy.base.errors import InputError
from kernelstudy.report.cautions import protocol_limits
from kernelstudy.report.document import names, numbers, table
from kernelstudy.report.formats.plain_text import print_lines, print_wrapped, table_lines
from kernelstudy.report.results import CaseComparison, Results
from kernelstudy.report.tables.variants import traits
from kernelstudy.report.wording import counted, ratio_text, some_of

_LISTED = 60
_MEANINGS = {  # in the order in which they are listed, the most notable first
    "reversed": "faster in one run and slower in the other",
    "changed": "another verdict",
    "lost": "a verdict only in the first run",
    "settled": "a verdict only in the second run",
    "open": "a verdict in neither run",
    "held": "the same verdict",
}
_OUTCOMES = list(_MEANINGS)


def outcome(before: str, after: str) -> str:
    """How a comparison's verdict changed between two runs: one of the keys of `_MEANINGS`."""
    unsure = ("inconclusive", "skipped", "unchecked")
    if before in unsure:
        return "open" if after in unsure else "changed" if after == "failed" else "settled"
    if after in unsure:
        return "lost"
    if {before, after} == {"faster", "slower"}:
        return "reversed"
    return "held" if before == after else "changed"


def print_comparison(first: Audited, second: Audited) -> None:
    before, after = (Results(audited.run, audited.summary) for audited in (first, second))
    earlier, later = ({(r.case.id, r.pair): r for r in side.rows} for side in (before, after))
    pairs = [(row, later[key]) for key, row in earlier.items() if key in later]
    if not pairs:
        raise InputError("The runs share no case and comparison. Name two runs of one study.")
    pairs = [pair for pair in pairs if any(row.comparison.verdict != "skipped" for row in pair)]
    rows = sorted((_cells(before, *pair) for pair in pairs), key=lambda r: _OUTCOMES.index(r[-1]))
    counts = Counter(row[-1] for row in rows)
    listed = max(_LISTED, len(rows) - counts["held"] - counts["open"])
    columns = [*names("case", "A/B", "first", "second"), *numbers("moved"), *names("conclusion")]
    print(f"Of {counted(len(rows), 'comparison')}:")
    for name in filter(counts.get, _OUTCOMES):
        print(f"  {counts[name]} {name}: {_MEANINGS[name]}")
    print()
    for title, results in (("First: ", before), ("Second:", after)):
        print(f"{title} {results.plan.name}/{results.run.provenance.run}")
        for limit in protocol_limits(results):
            print_wrapped(limit, "  ")
    for made in table("", columns, rows[:listed]):
        print_lines("", *table_lines(made))
    if len(rows) > listed:
        print(f"... and {len(rows) - listed} more, which held or are open.")
    print("\nWhat differs between the runs:")
    for line in list(_differences(before, after)) or ["nothing in sources, versions or machine"]:
        print_wrapped(line, "  ")
    for title, alone in (("first", earlier.keys() - later), ("second", later.keys() - earlier)):
        if alone:
            print_wrapped(f"{counted(len(alone), 'comparison')} only in the {title} run", "  ")


def _cells(results: Results, first: CaseComparison, second: CaseComparison) -> list[str]:
    a, b = first.comparison, second.comparison
    return [
        *(results.label(first.case), first.pair),
        *(f"{ratio_text(side)} {side.verdict}".strip() for side in (a, b)),
        f"{b.ratio / a.ratio - 1:+.1%}" if a.ratio and b.ratio else "",
        outcome(a.verdict, b.verdict),
    ]


def _differences(before: Results, after: Results) -> Iterator[str]:
    a, b = (side.run.provenance.identity for side in (before, after))
    then, now = (side.run.provenance.used_files for side in (before, after))
    if sources := [name for name in sorted(then | now) if then.get(name) != now.get(name)]:
        yield f"sources: {some_of(sources, 0)}"
    later = {variant.name: variant for variant in after.plan.variants}
    for old in before.plan.variants:
        if new := later.get(old.name):
            sides = traits(before, old, new), traits(after, new, old)
            yield from _changes(f"variant {old.name},", *sides)
    yield from _changes("version of", a.versions, b.versions)
    yield from _changes("machine,", asdict(a.machine), asdict(b.machine))
    yield from _changes("protocol,", asdict(a.plan.protocol), asdict(b.plan.protocol))
    yield from _changes("environment,", a.environment, b.environment)
    if a.measuring_code != b.measuring_code:
        yield "kernelstudy's own measuring code"


def _changes(title: str, a: Mapping[str, object], b: Mapping[str, object]) -> Iterator[str]:
    def text(value: object) -> str:
        return (" ".join(value) if isinstance(value, tuple) else str(value)) or "none"

    for key in {**a, **b}:
        if a.get(key) != b.get(key):
            yield f"{title} {key}: {text(a.get(key, ''))}, then {text(b.get(key, ''))}"
