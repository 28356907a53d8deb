"""Text files, however an editor has encoded them."""

import codecs
from pathlib import Path

from .units import InputError

_LONGEST = 4 << 20  # bytes: ten times what the largest fabric takes


def is_file(path: Path) -> bool:
    """Where the system refuses to tell, as for a name that is too long, there is none."""
    try:
        return path.is_file()
    except OSError:
        return False


def read_text(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise OSError(0, "not a regular file")
        if path.stat().st_size > _LONGEST:
            raise OSError(0, f"longer than {_LONGEST >> 20} MiB")
        return _decode(path.read_bytes())
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    except ValueError as error:
        raise InputError(f"not text: {error}") from None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")
