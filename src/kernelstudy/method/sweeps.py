"""A sweep's settings as variants of their own, which is how they are built, checked and tried."""

from dataclasses import replace

from kernelstudy.model.study import Study, Variant


def settings_of(variant: Variant) -> list[Variant]:
    """A variant without a sweep stands for itself."""
    return [
        replace(variant, name=name, params=variant.params | setting, sweep={})
        for name, setting in variant.settings().items()
    ] or [variant]


def selection_study(study: Study) -> Study:
    """What selection times. The other variants are there, so that it has estimates to confirm."""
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
    """At most, and before blocks are rounded up."""
    parts = [study, selection_study(study)] if study.swept else [study]
    visits = sum((len(s.variants) + 1) * s.protocol.rounds * s.protocol.blocks for s in parts)
    return visits * len(study.cases) * study.protocol.samples
