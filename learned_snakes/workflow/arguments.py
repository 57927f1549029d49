"""Paths as the user typed them."""

import sys
from pathlib import Path

from fire.parser import DefaultParseValue


def typed_path(value: object) -> Path | None:
    """A setting as a path; None stays None.

    ``python -m monai.bundle`` reads arguments as Python literals, so ``1.50`` arrives as 1.5 and ``ct #2`` as "ct".
    The command line still has the spelling.
    """
    if value is None or isinstance(value, Path):
        return value
    words = [word.partition("=")[2] if word.startswith("--") else word for word in sys.argv[1:]]
    if value not in words:
        parsed = ((word, DefaultParseValue(word)) for word in words if not word.startswith(("'", '"')))
        value = next((word for word, literal in parsed if type(literal) is type(value) and literal == value), value)
    return Path(str(value)).expanduser()
