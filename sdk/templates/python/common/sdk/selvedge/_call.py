"""What surrounds every call from the host."""

import functools
import os
import random
import sys
import traceback
from types import TracebackType

from componentize_py_types import Err

from . import log


@functools.cache
def _reseed() -> None:
    """Every instance starts from a snapshot of the build's interpreter, with the generator in the same state."""
    random.seed()


def _describe(error: BaseException) -> str:
    # The message goes first as well, because the log cuts a long traceback short.
    lines = [*traceback.format_exception_only(error), *traceback.format_exception(error)]
    return "".join(lines).rstrip().encode(errors="backslashreplace").decode()


class Call:
    """An exception stops the instance, or with `returns_errors` becomes the error of the call's result."""

    def __init__(self, *, returns_errors: bool = False) -> None:
        self._returns_errors = returns_errors

    def __enter__(self) -> None:
        _reseed()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        sys.stdout.flush()
        if error is None:
            return
        if self._returns_errors:
            raise Err(_describe(error))
        log.error(_describe(error))
        os.abort()
