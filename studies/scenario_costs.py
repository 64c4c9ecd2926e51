"""How much the scenarios add to the time of a study: python studies/scenario_costs.py [STUDY]

It runs the study into a new folder, and reads from its records how long the scenarios took. The
default is the study of `make study`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelstudy.base.files import read_json
from kernelstudy.model.records import Record

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", nargs="?", default="ragged-rmsnorm", help="a name or a file")
    command = [sys.executable, "-m", "kernelstudy", "run", parser.parse_args().study]
    with tempfile.TemporaryDirectory() as out:
        start_s = time.perf_counter()
        subprocess.run([*command, "--out", out], check=True)
        whole_s = time.perf_counter() - start_s
        records = [read_json(file, Record) for file in Path(out).glob("provenance/**/raw/*.gz")]
    own_s = sum(case.scenarios_s or 0 for record in records for case in record.cases)
    print(f"The scenarios took {own_s:.1f} s of {whole_s:.1f} s.")
    print(f"They add {own_s / (whole_s - own_s):.0%} to the rest.")
