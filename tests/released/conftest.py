import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path):
    """A folder of its own with all that release 03c4019 left behind. See README.md here."""
    with tarfile.open(Path(__file__).with_name("format1.tar.xz")) as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
