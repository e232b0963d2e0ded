"""Reading a text file, however an editor or a spreadsheet saved it."""

import codecs
import re
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.units import format_size

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_BINARY_FORMATS = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a spreadsheet, document or zip archive: save it as CSV or plain text",
    (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed: unpack it first",
}


def read_text(path: Path, limit: int, *, verbatim: bool = False) -> str:
    """The text of a file of at most `limit` bytes, with every line ending in a plain newline.

    With `verbatim`, a file that a shell could read loses only its byte-order mark and the returns that end its lines.
    Bytes that are not UTF-8 then become surrogate escapes.
    """
    data = read_bytes(path, limit)
    for starts, what in _BINARY_FORMATS.items():
        if data.startswith(starts):
            raise BadInput(f"{path} is {what}")
    if verbatim and b"\n" in data and b"\0" not in data:
        return re.sub(r"\r\r?\n", "\n", data.decode("utf-8-sig", "surrogateescape"))
    text = _decode(data)
    if text is None or "\0" in text or re.search(r"[\x01-\x08]", text[:4096]):
        raise BadInput(f"{path} is not a text file, or is damaged: save it as UTF-8 text")
    # Some Windows programs double the carriage return, or end a file with Ctrl-Z.
    return re.sub(r"\r\r\n|\r\n?", "\n", text).lstrip("\ufeff").removesuffix("\x1a")


def read_bytes(path: Path, limit: int) -> bytearray:
    try:
        with path.open("rb") as file:
            # A pipe or a device has no size to ask for. One read of `limit` bytes would claim that much memory.
            data, size = bytearray(), path.stat().st_size
            while max(size, len(data)) <= limit:
                if not (piece := file.read(1 << 20)):
                    return data
                data += piece
    except FileNotFoundError:
        raise BadInput(f"there is no file {path}: check the path") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder: name a file in it") from None
    except OSError as error:
        raise BadInput(f"cannot read {str(path)[:300]}: {error.strerror}") from None
    raise BadInput(f"{path} is larger than the limit of {format_size(limit)}: check that it is the right file")


def _decode(data: bytearray) -> str | None:
    encodings = [encoding for mark, encoding in _MARKS.items() if data.startswith(mark)][:1]
    if not encodings and data[:4].count(0) == 2:  # UTF-16 without its mark
        encodings = ["utf-16-le" if data[0] else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return None
