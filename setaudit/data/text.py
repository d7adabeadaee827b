"""Reads a file whole, as bytes or as text in whichever encoding it was saved."""

import codecs
import gzip
import unicodedata

from setaudit.data.reading import GIB, Reading

MAX_FILE_BYTES = GIB
"""The largest file, after unpacking, of a format that has to be parsed whole."""
_REMEDY = "Split it into a folder of files, or save it as .npy or HDF5, and use --sample or --points."
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(reading: Reading) -> bytes:
    """The file's content, unpacked if its name ends in .gz."""
    reading.check_size(reading.path.stat().st_size, "reading the file", _REMEDY, MAX_FILE_BYTES)
    if reading.path.suffix.lower() != ".gz":
        return reading.path.read_bytes()
    with reading.parsing("gzip"), gzip.open(reading.path) as stream:
        # Seeking unpacks without keeping anything, so the size is known before it is allocated.
        if stream.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES:
            raise reading.error(f"unpacks to more than the limit of {MAX_FILE_BYTES / GIB:g} GiB. {_REMEDY}")
        stream.seek(0)
        return stream.read()


def read_text(reading: Reading) -> str:
    """The file's text, with every line end as a newline."""
    raw = read_bytes(reading)
    encoding = _encoding_of(raw)
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8-sig":
            raise reading.error(f"is cut short or is not {encoding} text. Save it again as UTF-8.") from error
        reading.note("Text that is not UTF-8 was read as Windows-1252. Only names can be affected.")
        # Undefined bytes are kept apart, so that different names stay different.
        text = raw.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="backslashreplace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text.strip():
        raise reading.error("holds no text. Export it again.")
    return text


def tidy(text: str) -> str:
    """A name or label without stray spaces, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", " ".join(text.strip().strip("\0\ufeff").split()))


def _encoding_of(raw: bytes) -> str:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return encoding
    head = raw[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 3 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"
