"""What goes into a run names no path, user or credential."""

import base64
import getpass
import os

import pytest

from kernelstudy.base import file_watch
from kernelstudy.base.credentials import HIDDEN, is_credential
from kernelstudy.base.scrub import scrub
from kernelstudy.engine.processes.printed import Printed

SECRET = "made-up-0a1b2c3d"


@pytest.fixture(autouse=True)
def ada(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("-I/a/b/include -isystem/a/b", "-Iinclude -isystemb"),
        ("in '/a/b/c.py'", "in 'c.py'"),
        ("/home/ada/k/x.py, /home/bob, /Users/bob/x.py", "k/x.py, , x.py"),
        ("../../home/ada/k.py ../ada/k.py", "k.py ../~user/k.py"),
        ("/tmp/torchinductor_ada", "torchinductor_~user"),
        ("file:///data/ada/k.py", "file://k.py"),
        ("p=%2Fdata%2Fada%2Fk.py", "p=k.py"),
        (r"C:\Users\bob\bin\k.exe", "k.exe"),
    ],
)
def test_a_path_keeps_only_its_end(text, kept):
    assert scrub(text) == kept


@pytest.mark.parametrize(
    "text",
    [
        "on/off a/b/c ada/old https://example.org/a/b https://user:password@host",
        "max_tokens=4096 pad_token_id: 50256 --per-token 128 two_pass: true",
        "pass: backward, key: bfloat16, token 1024x4096, the password was wrong",
        "HF_TOKEN: $HF_TOKEN",
        "two_pass: {python: k.py:f, params: {eos_token: 128001, key: row-major}}",
        "--two-pass input123.bin; key = lookup(x); token = tokens[0]",
        "key_1: values.safetensors:key_1, per_token: kernels.py:f, sig: 1.0e-06",
        "per_token: 64x1024..8192:257",
        ".global .b8 table[4] = {47, 200, 47, 255};",
    ],
)
def test_ordinary_text_stays(text):
    assert scrub(text) == text


def test_a_dotted_user_with_a_password_is_no_function_in_a_module():
    assert is_credential("PROXY_AUTH", "build.robot:hunter22")


def test_the_current_folder_is_no_password(tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))
    assert scrub(f"{tmp_path.parent}/clients/acme/k.py") == "k.py"
    assert is_credential("MYSQL_PWD", f"/{SECRET}")


def test_a_path_that_ptx_spells_in_bytes_keeps_only_its_end():
    def declared(text):
        data = text.encode() + b"\0"
        return f".global .align 1 .b8 assertFile_0[{len(data)}] = {{{', '.join(map(str, data))}}};"

    assert scrub(declared("/data/ada/kernels/k.py"), code=True) == declared("k.py")


@pytest.mark.parametrize(
    "form",
    [
        "HF_TOKEN={} ./prog",
        "prog --api-key {} -n 3",
        "prog --password='{}'",
        '{{"clientSecret": "{}"}}',
        "# my token is {}",
        "curl -u bob:{} host",
        "curl -H 'Authorization: Bearer {}'",
        "git clone https://bob:{}@example.org/r.git",
        "git clone https://{}@example.org/r.git",
        "get --url=https://example.org/x?n=1&access_token={}&m=2",
    ],
)
def test_a_credential_is_hidden_by_what_is_around_it(form):
    assert scrub(form.format(SECRET)) == form.format(HIDDEN)


def test_one_in_the_environment_is_hidden_in_any_form(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", SECRET)
    for form in (SECRET, SECRET[:14], base64.b64encode(SECRET.encode()).decode().rstrip("=")):
        assert scrub(f"got {form}.", code=True) == f"got {HIDDEN}."
    printed = Printed()
    for _ in range(2):
        os.write(printed.descriptor, b"\xff got " + SECRET.encode() + b"\nmore")
        assert os.fstat(printed.descriptor).st_nlink == 0
        assert printed.take() == f"\ufffd got {HIDDEN}\nmore"


@pytest.mark.parametrize(
    ("name", "value", "is_one"),
    [
        ("PGPASSWORD", "letmein", True),
        ("MY_TOKEN", "letmein", True),
        ("WANDB_KEY", SECRET, True),
        ("DATABASE", f"postgres://bob:{SECRET}@db/x", True),
        ("ANYTHING", "hf_" + "a" * 34, True),
        ("TOKENIZERS_PARALLELISM", "false", False),
        ("EOS_TOKEN", "128001", False),
        ("SORT_KEY", "column", False),
    ],
)
def test_a_variable_is_known_by_its_name_or_its_value(name, value, is_one):
    assert is_credential(name, value) == is_one


def test_only_the_files_that_are_opened_are_noted(tmp_path):
    files = [tmp_path / name for name in "ab"]
    for file in files:
        file.write_text("1")
    with file_watch.watching(files) as found:
        files[0].read_text()
        files[1].stat()
    assert found == {files[0]}


def test_a_message_with_an_undecodable_file_name_can_be_stored():
    assert scrub("no file " + os.fsdecode(b"a\xffb")) == "no file a?b"
