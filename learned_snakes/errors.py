"""The error that users see as one line."""

import sys
from types import TracebackType


class InputError(ValueError):
    """A scan, data set, checkpoint or setting cannot be used. The message names it and the cause."""


def input_error_behind(error: BaseException | None) -> InputError | None:
    """The ``InputError`` that caused an exception, if one did: MONAI wraps what transforms and configs raise."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error


def one_line(error: BaseException) -> str:
    """An exception's message, or its innermost cause's if it is no ``InputError``, on one line."""
    cause: BaseException | None = input_error_behind(error)
    while cause is None and error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(cause or f"{type(error).__name__}: {error}").splitlines())


def report_in_one_line() -> None:
    """From now on, an ``InputError`` that ends the program is printed without a traceback."""
    sys.excepthook = _report


def _report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    if input_error_behind(error):
        print(f"error: {one_line(error)}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
