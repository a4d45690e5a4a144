"""Reading a file of prompts."""

import codecs
import re
from pathlib import Path
from typing import NamedTuple

from .options import UsageError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"", "utf-8"),
)


class Prompt(NamedTuple):
    line: int
    text: str


def read_prompts(path: Path) -> list[Prompt]:
    """The file's lines, stripped and without the blank ones.

    It is UTF-8, or UTF-16 or UTF-32 with a byte order mark, and has any kind of line end.
    Raises `UsageError` for anything else, and for a file with no prompt.
    """
    subject = f"--prompts is '{path}'"
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"{subject}, which cannot be read ({error.strerror}); "
            "give a text file with one prompt a line"
        ) from error

    encoding = next(name for mark, name in _ENCODINGS if data.startswith(mark))
    prompts = []
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        number = len(_lines(data[: error.start].decode(encoding, errors="replace")))
        raise UsageError(
            f"{subject}, whose line {number} is not {encoding.upper()} "
            f"(byte 0x{data[error.start]:02x}); save it as UTF-8"
        ) from error
    for number, line in enumerate(_lines(text), start=1):
        if "\0" in line:
            raise UsageError(
                f"{subject}, whose line {number} holds a zero byte, as UTF-16 without a byte order "
                "mark does; save it as UTF-8"
            )
        # Joined files have byte order marks inside, and pasted text has no-break spaces.
        stripped = line.replace("\ufeff", "").replace("\xa0", " ").strip()
        if control := re.search(r"[\x01-\x08\x0b-\x1f\x7f]", stripped):
            raise UsageError(
                f"{subject}, whose line {number} holds the control character {control[0]!r}; "
                "remove it, or give a plain text file"
            )
        if stripped:
            prompts.append(Prompt(number, stripped))
    if not prompts:
        raise UsageError(f"{subject}, which holds no prompt; write one on each line")
    return prompts


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", text)
