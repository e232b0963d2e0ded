import gzip
import subprocess
import sys

import pytest

from fairgpu.errors import BadInput
from fairgpu.files import read_table_text, read_text

TEXT = "name: zoë\nprice: 5 €\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "f").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "f", 1024) == read_table_text(tmp_path / "f", 1024) == TEXT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_short_table_with_one_accented_name_reads_right(tmp_path, encoding):
    for name in ("José", "Müller", "Søren", "ÉÈ", "éèàçù", "€5", "1\xa0234"):
        for text in (f"user;gpus\n{name};1\n", f"JobID|User|AllocTRES\n1|{name}|cpu=1,gres/gpu=2||||\n"):
            (tmp_path / "f").write_bytes(text.encode(encoding))
            assert read_table_text(tmp_path / "f", 1024) == text


def test_yaml_in_another_encoding_is_refused_with_its_line(tmp_path):
    (tmp_path / "f").write_bytes(f"a: 1\n{TEXT}".encode("cp1252"))
    with pytest.raises(BadInput, match="f, line 2: this is not UTF-8"):
        read_text(tmp_path / "f", 1024)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x" * 1025, "larger than the limit of 1K"),
        (b"PK\x03\x04rest", "save it as CSV"),
        (gzip.compress(b"a", mtime=0), "unpack it"),
        (b"\x7fELF\x02\x01\x01\0\0", "not a text file"),
        (TEXT.encode("utf-16")[:-1], "damaged"),
        (TEXT.encode("utf-16-le"), "save .* as UTF-8"),
    ],
)
@pytest.mark.parametrize("read", [read_text, read_table_text])
def test_refusals(tmp_path, data, message, read):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(BadInput, match=message):
        read(tmp_path / "f", 1024)


def test_a_file_at_the_limit_is_read(tmp_path):
    (tmp_path / "f").write_text("x" * 1024)
    assert len(read_text(tmp_path / "f", 1024)) == 1024


def test_paths_that_are_not_files(tmp_path):
    with pytest.raises(BadInput, match="there is no file"):
        read_text(tmp_path / "missing", 1024)
    with pytest.raises(BadInput, match="is a folder"):
        read_text(tmp_path, 1024)


def test_a_pipe_is_read():
    code = "import fairgpu.files as f; print(f.read_text(f.Path('/dev/stdin'), 1024))"
    assert subprocess.check_output([sys.executable, "-c", code], input=b"piped") == b"piped\n"
