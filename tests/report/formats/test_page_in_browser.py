import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from reportkit import case, invent, many_cases

from kernelstudy.model.records import Fault
from kernelstudy.report.render import write_report

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    times = {"new": 1, "old": 2, "x" * 64: {"fault": Fault("error", "unbroken" * 60)}}
    cases = {
        case(): times,
        case((1024, 4097), "softmax", "bfloat16", "e2e", 4, control=True): times,
    }
    write_report(invent(cases, "new/old", question="why" * 100), folder / "small")
    write_report(many_cases(120), folder / "large")
    harness = shutil.copy(Path(__file__).with_name("inspect_pages.html"), folder)
    command = [
        *(CHROMIUM, "--headless", "--disable-gpu", f"--user-data-dir={folder / 'profile'}"),
        "--no-sandbox",  # which a container cannot give
        *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
        *("--no-proxy-server", "--allow-file-access-from-files"),
        *("--dump-dom", Path(harness).as_uri()),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    printed = re.search(r'<pre id="found">(.+?)</pre>', done.stdout)
    assert printed, done.stderr
    return json.loads(html.unescape(printed[1]))


@pytest.mark.long
@pytest.mark.parametrize("view", ["small 1280", "small 390", "large 1280", "large 390"])
def test_nothing_is_clipped_and_only_tables_scroll_sideways(found, view):
    layout = found[view]
    assert (layout["overflow"], layout["clipped"], layout["labels_outside"]) == (0, 0, [])
    assert layout["scrolling"] == layout["wide"]
    assert layout["wide"] or "1280" in view


@pytest.mark.long
def test_without_scripts_every_row_shows_and_no_dead_control(found):
    assert found["no scripts"] == found["large 390"] | {"controls": 0}
    assert found["large 390"]["controls"] and found["large 390"]["rows"] > 600


@pytest.mark.long
def test_a_column_sorts_as_numbers_from_a_button_that_takes_focus(found):
    use = found["use"]
    assert use["focused"] and use["order"] == "descending" and len(use["ascending"]) == 600
    assert use["ascending"] == sorted(use["ascending"]) == use["descending"][::-1]


@pytest.mark.long
def test_a_filter_keeps_the_rows_with_every_word(found):
    rows = found["use"]["filtered"]
    assert len(rows) == 30 and all("rope" in row and "on/torch" in row for row in rows)
