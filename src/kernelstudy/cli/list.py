"""Show the operators, the baselines and the shipped studies."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """This command has no arguments."""


def execute(arguments: Namespace) -> None:
    from ruamel.yaml import YAML

    from kernelstudy.base import shipped
    from kernelstudy.problems import OPERATORS
    from kernelstudy.report.formats.plain_text import print_listing
    from kernelstudy.variants.registry import BASELINES

    calls = (
        (f"{op.name}({', '.join(op.inputs(*[1] * len(op.dims)))})", " x ".join(op.dims))
        for op in OPERATORS.values()
    )
    print_listing("Operators, with their inputs and the sizes in a shape:", calls)
    baselines = ((name, ", ".join(kind.devices)) for name, kind in BASELINES.items())
    print_listing("\nBaselines, with their devices:", baselines)
    studies = []
    for name in shipped.study_names():
        # Read as plain YAML, since parsing would refuse a study that needs a larger machine.
        study = YAML(typ="base").load(shipped.STUDIES / f"{name}.yaml")
        studies.append((name, study.get("device", "cpu"), study.get("question", "")))
    print_listing("\nStudies, with their devices:", studies)
