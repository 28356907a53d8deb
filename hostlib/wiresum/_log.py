"""The library's log. It is silent unless WIRESUM_LOG, or the program itself, gives it a level."""

import logging
import os

from ._errors import BadValueError

log = logging.getLogger("wiresum")

_LEVELS = "debug", "info", "warning", "error"


class _Fallback(logging.StreamHandler):  # type: ignore[type-arg]
    """Writes to standard error, for as long as the program has no handler that would."""

    def filter(self, record: logging.LogRecord) -> bool:
        return log.handlers == [self] and not (log.propagate and logging.root.handlers)


_FALLBACK = _Fallback()
_FALLBACK.setFormatter(logging.Formatter("%(asctime)s wiresum: %(message)s"))


def apply_log_level() -> None:
    if not (text := os.environ.get("WIRESUM_LOG", "").strip()):
        return
    if text.lower() not in _LEVELS:
        raise BadValueError(f"WIRESUM_LOG={text} must be one of {', '.join(_LEVELS)}")
    log.setLevel(text.upper())
    log.addHandler(_FALLBACK)


def name_self(rank: int, size: int) -> str:
    """What each line begins with. The size tells a process's communicators apart."""
    return f"rank {rank} of {size}"
