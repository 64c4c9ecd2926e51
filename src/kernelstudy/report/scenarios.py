"""Sentences on the scenarios, such as hard values or other strides, that variants were tried in."""

from collections.abc import Iterable, Iterator, Mapping

from kernelstudy.model.records import CaseRecord
from kernelstudy.report.results import grouped
from kernelstudy.report.wording import in_cases, quoted

_REPRODUCED = 3  # the most variants whose failure is shown as code


def that_ran(pilots: Mapping[str, CaseRecord]) -> Iterator[str]:
    """Sentences on which scenarios ran. `pilots` maps each case's label to its check record."""
    found = [
        (label, outcome.variant, ", ".join(ran))
        for label, pilot in pilots.items()
        for outcome in pilot.outcomes
        if outcome.live and (ran := [x for x in outcome.scenarios if x not in outcome.refused])
    ]
    by_variant = grouped(found, lambda item: (item[2], item[1]))
    places = ((names, variant, [x[0] for x in own]) for (names, variant), own in by_variant.items())
    for (names, labels), alike in grouped(places, lambda x: (x[0], tuple(x[2]))).items():
        who = quoted([variant for _, variant, _ in alike])
        yield f"Scenarios that ran on {who}: {names}{in_cases(labels, len(pilots))}."
    for names, cases in grouped(pilots, lambda label: ", ".join(pilots[label].left_out)).items():
        if names:
            where = in_cases(cases, len(pilots))
            yield f"Left out, since they do not suit the operator: {names}{where}."


def refusals(pilots: Mapping[str, CaseRecord]) -> Iterator[str]:
    found = (
        (label, outcome.variant, ", ".join(outcome.refused))
        for label, pilot in pilots.items()
        for outcome in pilot.outcomes
        if outcome.live and outcome.refused
    )
    for (variant, names), own in grouped(found, lambda item: item[1:]).items():
        where = in_cases([label for label, _, _ in own], len(pilots))
        yield f"'{variant}' raised in these scenarios, and so refused them: {names}{where}."


def reproductions(pilots: Iterable[CaseRecord]) -> list[tuple[str, str]]:
    """For up to 3 failed variants: a heading, and torch code that reproduces the first failure."""
    found: dict[str, tuple[str, str]] = {}
    for pilot in pilots:
        for outcome in pilot.outcomes:
            if outcome.fault and outcome.fault.reproduction:
                heading = f"To see the failure of '{outcome.variant}' in plain torch:"
                found.setdefault(outcome.variant, (heading, outcome.fault.reproduction))
    return list(found.values())[:_REPRODUCED]
