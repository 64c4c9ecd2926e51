"""A fault that an earlier release stored is read with the fields of today's."""

import tarfile

import pytest
from studykit import ROOT
from trustkit import read_document, write_document

from kernelstudy.store.folder import RunFolder, record_name
from kernelstudy.store.run import read_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ROOT / "tests/released/format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("provenance/sweep/*"))


@pytest.mark.parametrize(
    ("stored", "mismatch"),
    [
        ({"got": "float64[3, 40]"}, "dtype"),
        ({"got": "float32[2, 40]"}, "shape"),
        ({"got": "a NoneType"}, "shape"),
        ({"got": "8 bytes", "exact": "480 bytes"}, "shape"),
        ({"got": "float64[3, 40]", "mismatch": "shape"}, "shape"),
        ({"got": "1", "exact": "2", "tensor": "y", "index": [0, 0]}, ""),
        ({"got": "1", "exact": "2", "index": [8]}, ""),
        ({"exact": ""}, ""),
    ],
)
def test_a_result_of_another_dtype_or_shape_gets_its_mismatch(run, stored, mismatch):
    common = {"cause": "wrong", "message": "", "exact": "float32[3, 40] as a plain torch array"}
    document = read_document(file := run / record_name("pilot", 0, 0))
    document["cases"][0]["outcomes"][0]["fault"] = common | stored
    write_document(file, document)
    history = next(read_run(RunFolder(run)).histories())
    assert history.pilot.outcomes[0].fault.mismatch == mismatch
