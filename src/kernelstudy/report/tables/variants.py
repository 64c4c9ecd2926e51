"""What the variants are: how the two sides of a comparison differ, and how each one ran."""

import statistics
from collections.abc import Iterator

from kernelstudy.model.kinds import capabilities
from kernelstudy.model.records import Outcome
from kernelstudy.model.study import TWIN, Case, Variant, param_text
from kernelstudy.report.document import Block, Bullets, Table, names, numbers, prose, table
from kernelstudy.report.results import CaseComparison, Results, grouped
from kernelstudy.report.wording import extent_text, quoted, significant, some_of

_STATIC = (
    "Static inspection, not a profile: these count instructions in the code, however often each "
    "runs. A span covers the cases, since each is compiled for its shape."
)


def variants_section(results: Results) -> list[Block]:
    if results.imported:
        return ["An imported run holds only times: what its variants are is not recorded."]
    differing = [
        [f"{a}/{b}", "; ".join(_differing_traits(results, a, b))]
        for a, b in results.plan.compare
        if b
    ]
    notes = [*_same_machine_code(results), *_unguarded(results), *_identical(results)]
    return [
        *table("What differs in each comparison", [*names("A/B"), *prose("A vs B")], differing),
        *([Bullets(notes)] if notes else []),
        *_threads_and_accuracy_table(results),
        *_accesses_table(results),
        *_registers_table(results),
    ]


def one_kernel(results: Results, row: CaseComparison) -> bool:
    a, b = map(results.plan.variant, (row.comparison.numerator, row.comparison.denominator))
    return not a.is_baseline and _source(results, a) == _source(results, b)


def _differing_traits(results: Results, first: str, second: str) -> list[str]:
    one, other = results.plan.variant(first), results.plan.variant(second)
    a, b = traits(results, one, other), traits(results, other, one)
    found = [
        f"{key}: {a.get(key, 'default')} vs {b.get(key, 'default')}"
        for key in a | b
        if a.get(key) != b.get(key)
    ]
    return found or ["nothing: the same sources and settings"]


def traits(results: Results, variant: Variant, other: Variant) -> dict[str, str]:
    """The variant's source, params and options, as text to compare with those of `other`.

    A swept param's values are listed only if `other` sweeps that param too.
    """
    swept = {
        key: f"swept over {', '.join(map(param_text, values))}" if key in other.sweep else "swept"
        for key, values in variant.sweep.items()
    }
    found = {
        "source": _source(results, variant),
        **{f"param {key}": param_text(value) for key, value in variant.params.items()},
        **{f"param {key}": text for key, text in swept.items()},
        "params": "auto" if variant.auto else "",
        **{f"env {name}": value or '""' for name, value in variant.env.items()},
        "arguments": " ".join(word.rpartition("/")[2] for word in variant.command[1:]),
        "rev": variant.rev and f"{variant.rev} ({variant.commit[:12]})",
        "compiler": variant.compiler,
        "flags": " ".join(variant.flags),
        "threads": str(variant.threads or ""),
        "arrays": variant.arrays if capabilities(variant.kind).imported else "",
        "inplace": "true" if variant.inplace else "",
        "further sources": " ".join(unit.rpartition("/")[2] for unit in variant.units),
        "interpreter": variant.interpreter,
        "strided": "true" if variant.strided else "",
    }
    return {key: text for key, text in found.items() if text}


def _source(results: Results, variant: Variant) -> str:
    entries = ", ".join(
        dict.fromkeys(s.rpartition("/")[2].rstrip(":") for s in variant.source.values())
    )
    digest = (
        "" if variant.is_baseline else f" (hash {results.run.provenance.source_hash(variant.name)})"
    )
    return f"{variant.kind} {entries}{digest}"


def _same_machine_code(results: Results) -> Iterator[str]:
    builds, same = results.run.provenance.builds, []
    for case in results.plan.cases:
        built = [(name, b) for name, b in builds.get(case.id, {}).items() if b.machine_code]
        groups = grouped((item for item in built if item[0] != TWIN), lambda i: i[1].machine_code)
        same += [(quoted(dict(group)), case) for group in groups.values() if len(group) > 1]
    for who, found in grouped(same, lambda item: item[0]).items():
        where = some_of([results.label(case) for _, case in found], len(results.plan.cases))
        yield f"{who} have the same machine code in: {where}."


def _unguarded(results: Results) -> Iterator[str]:
    bare = dict.fromkeys(o.variant for _, o in timed_outcomes(results) if not o.guarded)
    if bare:
        yield (
            f"Ran without guard bytes: {', '.join(bare)}. A variant that allocates its own output "
            "has its values checked, but a write beyond that output would go unseen."
        )


def _identical(results: Results) -> Iterator[str]:
    for group in results.plan.identical:
        yield f"{quoted(group)} must agree bit for bit, or fail."


def timed_outcomes(results: Results) -> Iterator[tuple[Case, Outcome]]:
    for history in results.histories:
        for record in history.rounds:
            for outcome in record.outcomes:
                if outcome.times_us and outcome.variant != TWIN:
                    yield history.case, outcome


def worst_errors(results: Results) -> dict[str, dict[str, float]]:
    """Each variant's worst error / bound on each class of input, over the cases that it passed."""
    worst: dict[str, dict[str, float]] = {}
    for history in results.histories:
        passed_over = {TWIN, *history.faults(), *results.copies(history.case)}
        for record in history.records:
            for outcome in record.outcomes:
                if outcome.variant not in passed_over:
                    for input_class, error in outcome.errors.items():
                        errors = worst.setdefault(outcome.variant, {})
                        errors[input_class] = max(error, errors.get(input_class, 0))
    return worst


def _threads_and_accuracy_table(results: Results) -> list[Table]:
    errors, rows = worst_errors(results), []
    groups = grouped((o for _, o in timed_outcomes(results)), lambda o: (o.variant, o.threads))
    for (name, granted), outcomes in groups.items():
        worst = max(errors.get(name, {}).items(), key=lambda item: item[1], default=None)
        used = extent_text(outcome.threads_used for outcome in outcomes)
        busy = f"{statistics.median(outcome.busy_cores for outcome in outcomes):.1f}"
        rows.append(
            [
                *(name, str(granted), *(("not seen", "") if used == "0" else (used, busy))),
                *((significant(worst[1], 2), worst[0]) if worst else ("", "")),
            ]
        )
    columns = [
        *names("variant"),
        *numbers("threads granted", "threads used", "busy cores (median)", "worst error / bound"),
        *names("on input class"),
    ]
    return table("Threads and accuracy", columns, rows)


def _registers_table(results: Results) -> list[Table]:
    found = [
        (name, kernel, count)
        for builds in results.run.provenance.builds.values()
        for name, build in builds.items()
        for kernel, count in build.registers.items()
        if name != TWIN
    ]
    groups = grouped(found, lambda item: item[:2])
    rows = [[*key, extent_text(item[2] for item in group)] for key, group in groups.items()]
    columns = [*names("variant", "kernel"), *numbers("registers")]
    return table("Registers per thread", columns, rows)


def _accesses_table(results: Results) -> list[Table]:
    builds = results.run.provenance.builds
    found = [
        (case, name, build.accesses)
        for case in results.plan.cases
        for name, build in builds.get(case.id, {}).items()
        if build.accesses and name != TWIN
    ]
    groups = grouped(found, lambda item: (item[0].op, item[0].control, item[1]))
    rows = [
        [f"{op} (controls)" if control else op, name]
        + [
            extent_text(getattr(i[2], kind) for i in group)
            for kind in ("vector", "gather", "scalar")
        ]
        for (op, control, name), group in groups.items()
    ]
    columns = [*names("operator", "variant"), *numbers("vector", "gather", "scalar")]
    return table("Memory accesses in the code", columns, rows, _STATIC)


def forms_table(results: Results) -> list[Table]:
    """For a baseline that is written in several ways (*forms*): which was kept, and the times."""
    rows = [
        [results.label(case), variant, build.form, _other_forms(build.form, build.forms_us)]
        for case in results.plan.cases
        for variant, build in results.run.provenance.builds.get(case.id, {}).items()
        if build.forms_us
    ]
    columns = [*names("case", "variant", "form"), *prose("other forms' times, relative to it")]
    note = "The pilot timed each form that compiled, and kept the fastest for the reported rounds."
    return table("Forms of the baselines", columns, rows, note)


def _other_forms(kept: str, times_us: dict[str, float]) -> str:
    others = (form for form in times_us if form != kept)
    return ", ".join(f"{form} {times_us[form] / times_us[kept]:.2f}" for form in others)
