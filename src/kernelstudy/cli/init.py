"""Write a small working study, with a kernel to edit."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from kernelstudy.base import shipped
from kernelstudy.base.errors import InputError

KINDS = ("cpp", "cuda", "triton", "metal", "python")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(), metavar="DIR", help="(default: this folder)"
    )
    parser.add_argument(
        "--kind",
        type=str.lower,
        choices=KINDS,
        default="cpp",
        help="the kernel's language (default: cpp)",
    )


def execute(arguments: Namespace) -> None:
    folder, templates = arguments.folder, shipped.PACKAGE / "templates" / arguments.kind
    (kernel,) = templates.glob("kernel.*.in")
    mine, study = folder / kernel.stem, folder / "study.yaml"
    before = mine.with_stem("before")
    files = {study: templates / "study.yaml.in", mine: kernel, before: kernel}
    if folder.is_file():
        raise InputError(f"{folder}: is a file. Name a folder: kernelstudy init DIR")
    for file in files:
        if os.path.lexists(file):
            raise InputError(f"{file}: already exists. Name another folder: kernelstudy init DIR")
    folder.mkdir(parents=True, exist_ok=True)
    for file, template in files.items():
        file.write_bytes(template.read_bytes())
    word = shlex.quote(str(study))
    print(
        f"Wrote a {arguments.kind} study, {study}. It compares {mine} with its copy, {before}.",
        f"Edit {mine}, and then:",
        f"  kernelstudy check {word}         # is it right?",
        f"  kernelstudy run {word} --quick   # is it faster?",
        sep="\n",
    )
