import base64
import hashlib
import json
import sysconfig
import venv

import pytest

from kernelstudy.study.freezing.snapshot import take_snapshot
from kernelstudy.variants.versions import tool_versions


class Project:
    """A folder with a study of variants `a` and `b`, and an environment without kernelstudy."""

    def __init__(self, root):
        self.root = root
        venv.create(root / "venv", symlinks=True)
        self.site = sysconfig.get_path("purelib", "venv", {"base": "venv"})

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def install(self, name, version, files, into=None, source=None, requires=()):
        """As pip does, from an index or from the folder `source`."""
        info = f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        files = {**files, f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *lines, ""])}
        if source is not None:
            origin = {"url": (self.root / source).as_uri(), "dir_info": {}}
            files[f"{info}/direct_url.json"] = json.dumps(origin)
        record = "".join(f"{file},sha256={_digest(text)},1\n" for file, text in files.items())
        files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n"
        self.write({f"{into or self.site}/{file}": text for file, text in files.items()})

    def install_editable(self, name, folder):
        self.install(name, "1.0", {f"{name}.pth": f"{self.root / folder}\n"}, source=".")

    def snapshot(self, a, b="baseline: copy", ops="rmsnorm"):
        """`VENV` in an entry stands for the environment's interpreter."""
        text = (
            f"name: s\nops: {ops}\nshapes: 4x8\ncompare: a/b\n"
            f"variants:\n  a: {{{a}}}\n  b: {{{b}}}\n"
        )
        self.write({"bench/s.yaml": text.replace("VENV", "interpreter: ../venv/bin/python")})
        return take_snapshot(self.root / "bench/s.yaml")

    def versions(self, *entries, **options):
        snapshot = self.snapshot(*entries, **options)
        versions = tool_versions(snapshot.study, snapshot.imported)
        assert tool_versions(snapshot.study, versions) == versions  # as each round asks again
        return versions

    def packages(self, *entries):
        """By variant and import name, the text of each frozen module or __init__.py."""
        snapshot = self.snapshot(*entries)
        return {
            variant.name: {
                name: snapshot.files[at if at.endswith(".py") else f"{at}/__init__.py"].decode()
                for name, at in variant.packages.items()
            }
            for variant in snapshot.study.variants
        }


def _digest(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "mon projet")
