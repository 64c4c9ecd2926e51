"""Show the operators, the baselines and the shipped studies."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def execute(arguments: Namespace) -> None:
    from ruamel.yaml import YAML

    from kernelstudy.base import shipped
    from kernelstudy.operators import OPERATORS
    from kernelstudy.variants.registry import BASELINES

    print("Operators, with their inputs and the sizes in a shape:")
    for op in OPERATORS.values():
        call = f"{op.name}({', '.join(op.inputs(*[1] * len(op.dims)))})"
        print(f"  {call:<28} {' x '.join(op.dims)}")
    print("\nBaselines, with their devices:")
    for name, kind in BASELINES.items():
        print(f"  {name:<28} {', '.join(kind.devices)}")
    print("\nStudies, with their devices:")
    for name in shipped.study_names():
        # Not validated: a study for a larger machine is still listed.
        study = YAML(typ="base").load(shipped.STUDIES / f"{name}.yaml")
        print(f"  {name:<28} {study.get('device', 'cpu'):<6} {study.get('question', '').strip()}")
