"""Expand a sweep into one variant for each setting, so that each is built, checked and timed."""

from dataclasses import replace

from kernelstudy.model.study import Study, Variant


def settings_of(variant: Variant) -> list[Variant]:
    """A variant for each of a sweep's settings, or the variant itself if it has no sweep."""
    return [
        replace(variant, name=name, params=variant.params | setting, sweep={})
        for name, setting in variant.settings().items()
    ] or [variant]


def selection_study(study: Study) -> Study:
    """The study that is timed to pick each sweep's winner, with each setting as a variant.

    Variants without a sweep stay in it, so that a report can show the ratio seen during selection
    beside the final one.
    """
    if not study.swept:
        return study
    protocol, swept = study.protocol, {variant.name for variant in study.swept}
    return replace(
        study,
        variants=tuple(setting for variant in study.variants for setting in settings_of(variant)),
        compare=(),
        stopping="fixed",
        identical=tuple(tuple(n for n in group if n not in swept) for group in study.identical),
        protocol=replace(
            protocol, rounds=protocol.selection_rounds, blocks=protocol.selection_blocks
        ),
    )


def planned_samples(study: Study) -> int:
    """The most samples that the study takes, before `schedule.orders` rounds the blocks up."""
    parts = [study, selection_study(study)] if study.swept else [study]
    visits = sum((len(s.variants) + 1) * s.protocol.rounds * s.protocol.blocks for s in parts)
    return visits * len(study.cases) * study.protocol.samples
