"""The entry point: runs the application and turns whatever goes wrong into an exit code."""

import atexit
import errno
import gc
import os
import sys
import time
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress

from setaudit.errors import InputError, SetAuditError

_INTERRUPTED = 130
_DEBUG = "SETAUDIT_DEBUG"
_FULL_OR_CLOSED = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit code."""
    start = time.monotonic()
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        _spare_the_collector()
        _stand_in_for_closed_streams()
    try:
        from setaudit.cli.app import build_app
        from setaudit.progress import starting_up

        with warnings.catch_warnings(action=None if os.environ.get(_DEBUG) else "ignore"), starting_up(start):
            build_app(words[0] if words else None)(words, prog_name="setaudit")
    except SystemExit as stop:
        if isinstance(stop.__context__, OSError):  # Typer and Rich exit with 1 when their reader has left
            return InputError.exit_code
        return stop.code if isinstance(stop.code, int) else SetAuditError.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except Exception as error:
        return _explain(error)
    return 0


def _spare_the_collector() -> None:
    """Imports make many objects and no garbage. Scanning them then, and at exit, slows every short run."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _stand_in_for_closed_streams() -> None:
    """Python has None for a closed stream. Writes to the stand-in fail, and no other file gets its number."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))


def _explain(error: Exception) -> int:
    """Write one message about `error`, if stderr takes it. Exit code 1 is kept for failed gates."""
    from setaudit.cli.streams import tell, write

    code, message = _diagnosis(error)
    with suppress(InputError):
        write(sys.stdout, "")
    with suppress(InputError):
        if os.environ.get(_DEBUG):
            write(sys.stderr, "".join(traceback.format_exception(error)))
        tell(message)
    return code


def _diagnosis(error: Exception) -> tuple[int, str]:
    if isinstance(error, InputError):
        return error.exit_code, f"error: {error}"
    if isinstance(error, OSError) and error.errno in _FULL_OR_CLOSED:
        return (
            InputError.exit_code,
            f"error: a write failed ({error.strerror}). Write elsewhere.",
        )
    if isinstance(error, MemoryError):
        advice = "Use fewer sets (--sample) or smaller ones (--points)."
        return InputError.exit_code, f"error: out of memory. {advice}"
    cause = str(error) if isinstance(error, SetAuditError) else f"{type(error).__name__}: {str(error)[:500]}"
    request = f"This is setaudit's own fault. Please report it; {_DEBUG}=1 shows where."
    return SetAuditError.exit_code, f"internal error: {cause}\n{request}"
