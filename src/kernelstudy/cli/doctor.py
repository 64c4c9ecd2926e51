"""Say which devices, compilers and peers are here, and what would disturb timing."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def execute(arguments: Namespace) -> None:
    from kernelstudy.pipeline import doctor

    for title, lines in (
        ("Devices", doctor.devices()),
        ("Compilers", doctor.compilers()),
        ("Peers and extras", doctor.peers()),
    ):
        print(title, *(f"{name:<12} {state}" for name, state in lines.items()), sep="\n  ")
    print("Timing", *doctor.disturbances() or ["Nothing was seen to disturb it."], sep="\n  ")
