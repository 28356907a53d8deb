"""How the program ends, which decides whether the calls under way are finished or dropped."""

import dis
import sys
import threading
import traceback
from types import FrameType


def gives_up(error: BaseException | None) -> bool:
    """Whether an exception means that the program has failed."""
    return error.code not in (None, 0) if isinstance(error, SystemExit) else error is not None


def crash() -> BaseException | None:
    """In an exit handler: the uncaught exception that ends the program, other than SystemExit."""
    interactive = hasattr(sys, "ps1")
    return None if interactive else getattr(sys, "last_value", None)


class Program:
    """Python tells an exit handler nothing of a `sys.exit`, but the outermost frame shows it."""

    def __init__(self) -> None:
        self._frame: FrameType | None = None
        if innermost := sys._current_frames().get(threading.main_thread().ident or 0):
            *_, (self._frame, _) = traceback.walk_stack(innermost)

    def ran_to_its_end(self) -> bool:
        if (frame := self._frame) is None:
            return True
        return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")

    def forget(self) -> None:
        """The frame would keep the program's variables from being cleaned up."""
        self._frame = None
