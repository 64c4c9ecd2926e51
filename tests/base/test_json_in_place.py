"""JSON that is written to a path which the user named."""

import gzip
import json

from kernelstudy.base.files import write_json_in_place


def test_it_is_compressed_if_its_name_ends_in_gz(tmp_path):
    write_json_in_place(file := tmp_path / "verdicts.json.gz", {"right": 1})
    assert json.loads(gzip.decompress(file.read_bytes())) == {"right": 1}
