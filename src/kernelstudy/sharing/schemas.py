"""The JSON Schemas in store/schemas/. `python -m kernelstudy.sharing.schemas` writes them."""

import json
from typing import Any

import msgspec

from kernelstudy.audit.result import Audit
from kernelstudy.base import shipped
from kernelstudy.method.summary import Summary
from kernelstudy.model.provenance import Provenance
from kernelstudy.model.records import Record
from kernelstudy.planner.model import Calibration
from kernelstudy.report.render import Manifest
from kernelstudy.study.parsing.schema import study_schema

FOLDER = shipped.PACKAGE / "store" / "schemas"
_DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
_STORED = {
    "provenance": Provenance,
    "record": Record,
    "summary": Summary,
    "audit": Audit,
    "report": Manifest,
    "calibration": Calibration,
}


def schemas() -> dict[str, dict[str, Any]]:
    """Every schema, by its file's name. The one named `record` describes each file in raw/."""
    made = {name: msgspec.json.schema(kind) for name, kind in _STORED.items()}
    made["study"] = study_schema()
    return {
        f"{name}.schema.json": _DIALECT | msgspec.json.decode(msgspec.json.encode(schema))
        for name, schema in made.items()
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, schema in schemas().items():
        (FOLDER / file).write_text(json.dumps(schema, indent=1) + "\n")
