"""`wiresum doctor`"""

from ..inspect.doctor import examine


def command() -> int:
    return 0 if examine() else 1
