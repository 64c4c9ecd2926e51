"""Say which devices, compilers and baselines are here, and what would disturb timing."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """This command has no arguments."""


def execute(arguments: Namespace) -> None:
    from kernelstudy.pipeline.terminal import doctor
    from kernelstudy.report.formats.plain_text import print_listing

    for title, lines in (
        ("Devices", doctor.devices()),
        ("Compilers", doctor.compilers()),
        ("Baselines and extras", doctor.peers()),
    ):
        print_listing(title, lines.items())
    disturbances = doctor.disturbances() or ["Found nothing that would disturb timing."]
    print_listing("Timing", ([line] for line in disturbances))
