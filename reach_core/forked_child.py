"""A child of `os.fork` inherits the worker's stack, and must never return into it."""

import os
import sys
import traceback
from typing import NoReturn


def end_forked_child(error: BaseException | None) -> NoReturn:
    """End this process as Python would at the end of a script that raised `error`, or returned."""
    status = 1
    try:
        if error is None:
            status = 0
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        elif isinstance(error.code, int | None):
            status = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        sys.stderr.flush()
    finally:
        os._exit(status)
