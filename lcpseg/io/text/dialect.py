"""Reduce every way of delimiting text to one canonical form, byte for byte."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# In the order to try them: a comma may be a decimal mark, and a space may be padding.
DELIMITERS = (b";", b"\t", b"|", b",", None)

# A spreadsheet's error values, such as #N/A and #DIV/0!, are invalid numbers and not comments.
COMMENT = re.compile(rb'[\s"]*(//|#(?!N/[AV]|[A-Z/0]+[!?]))')

NEWLINE, SPACE, SEPARATOR = b"\n ;"
QUOTE = 0x0B  # field content here, but white space to numpy's number parser
_PLACEHOLDER = ord("?")
_DOS_END_OF_FILE = 0x1A
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


@dataclass(frozen=True)
class Dialect:
    delimiter: bytes | None = None  # None for runs of spaces and tabs
    newline: bytes = b"\n"
    decimal_comma: bool = False

    def canonicalise(self, raw: bytes) -> bytes:
        """Return ASCII of the same length as `raw`, so that offsets apply to both."""
        text = raw.translate(self._translation_tables[0])
        if b'"' not in raw:
            return text
        codes = np.frombuffer(text, np.uint8)
        is_quote, newlines = codes == QUOTE, np.flatnonzero(codes == NEWLINE)
        # A line with an odd number of quotes has an inch mark or a ditto, not a quoted field.
        positions = np.flatnonzero(is_quote)
        lines = np.searchsorted(newlines, positions)
        is_quote[positions[np.bincount(lines)[lines] % 2 == 1]] = False
        quoted = np.frombuffer(raw.translate(self._translation_tables[1]), np.uint8)
        return np.where(np.logical_xor.accumulate(is_quote), quoted, codes).tobytes()

    def split(self, line: bytes) -> list[str]:
        text = self.canonicalise(line).decode()
        return [field.strip() for field in text.split(chr(SEPARATOR) if self.delimiter else None)]

    def get_separator(self, line: bytes) -> bytes:
        """Return the separator for a field that is appended to rows formatted like `line`."""
        if self.delimiter is None:
            return b"\t" if b"\t" in line else b" "
        is_spaced = self.delimiter == b"," and line.count(b", ") == line.count(b",") > 0
        return b", " if is_spaced else self.delimiter

    @cached_property
    def _translation_tables(self) -> tuple[bytes, bytes]:
        """Translations for outside and inside quotes."""
        table = bytearray(code if SPACE <= code < 0x7F else _PLACEHOLDER for code in range(256))
        for code in (*b"\t\r\n", _DOS_END_OF_FILE):
            table[code] = SPACE
        table[ord(self.newline)] = NEWLINE
        table[ord('"')] = QUOTE
        table[SEPARATOR] = _PLACEHOLDER
        if self.decimal_comma:
            table[ord(",")], table[ord(".")] = ord("."), _PLACEHOLDER
        quoted = table.copy()
        if self.delimiter:
            table[ord(self.delimiter)] = SEPARATOR
        else:
            quoted[SPACE] = quoted[ord("\t")] = ord("_")
        return bytes(table), bytes(quoted)
