import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelstudy.base.decoding import decoded
from kernelstudy.base.errors import InputError

SIGNS = '#-:{}" \nabXY012é½→×µ€漢字—“”\xa0πЖ😀'


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.text(SIGNS), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
def test_unicode_text_comes_back_whatever_it_starts_with(text, encoding):
    assert decoded(text.encode(encoding), "file") == text


def test_a_file_from_excel_on_windows_is_read():
    assert decoded("Größe;Time (µs)".encode("cp1252"), "file") == "Größe;Time (µs)"


@pytest.mark.parametrize("data", [b"\x81\x8d", "case".encode("utf-16-le")])
def test_other_bytes_are_refused(data):
    with pytest.raises(InputError, match="file"):
        decoded(data, "file")
