"""Reading a file that a user names, with a limit on its size and a clear error for whatever is wrong."""

import re
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.units import format_size

_BINARY_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet, document or zip archive: save it as CSV or plain text",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed: unpack it first",
}


def read_bytes(path: Path, limit: int) -> bytearray:
    """Refuses an archive or a compressed file, since fairgpu reads neither."""
    data = bytearray()
    try:
        with path.open("rb") as file:
            # A pipe has no size to ask for, and one read of `limit` bytes would claim that much memory.
            size = path.stat().st_size
            while size <= limit and (piece := file.read(1 << 20)):
                data += piece
                size = max(size, len(data))
    except FileNotFoundError:
        raise BadInput(f"there is no file {path}: check the path") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder: name a file in it") from None
    except OSError as error:
        raise BadInput(f"cannot read {str(path)[:300]}: {error.strerror}") from None
    if size > limit:
        raise BadInput(f"{path} is larger than the limit of {format_size(limit)}: check that it is the right file")
    for starts, what in _BINARY_FORMATS.items():
        if data.startswith(starts):
            raise BadInput(f"{path} is {what}")
    return data


def read_text(path: Path, limit: int) -> str:
    """The text of a YAML file. YAML allows UTF-8, and UTF-16 with a byte-order mark."""
    from ruamel.yaml.reader import Reader, ReaderError

    class Decoder(Reader):
        def check_printable(self, data: str) -> None:
            """The parser reports control characters later, when it knows their line."""

    data = bytes(read_bytes(path, limit))
    try:
        return _tidy(path, Decoder(data).buffer.removesuffix("\0"))
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadInput(f"{path}, line {line}: this is not UTF-8, or is damaged: save the file as UTF-8 text") from None


def read_table_text(path: Path, limit: int) -> str:
    """The text of a table, in any encoding in which a spreadsheet saves one."""
    from charset_normalizer import from_bytes

    # Left to judge which reading looks most like prose, the library takes a short table with one accented name for
    # Chinese, or UTF-8 for Windows-1252. With these arguments only a byte-order mark and valid decoding count.
    encodings = ["utf_8", "utf_16", "utf_32", "cp1252"]
    data = read_bytes(path, limit)
    match = from_bytes(data, steps=1, chunk_size=1, threshold=100, cp_isolation=encodings, preemptive_behaviour=False)
    return _tidy(path, str(match[0]) if match else None)


def _tidy(path: Path, text: str | None) -> str:
    """Refuses binary data, and ends every line with a plain newline."""
    if text is None or "\0" in text or re.search(r"[\x01-\x08]", text[:4096]):
        raise BadInput(f"{path} is not a text file, or is damaged: save it as UTF-8 text")
    # Some Windows programs double the carriage return, or end a file with Ctrl-Z.
    return re.sub(r"\r\r\n|\r\n?", "\n", text).lstrip("\ufeff").removesuffix("\x1a")
