"""What a call with `async_op=True` returns."""

from typing import Generic, TypeVar

from ._calls import Calls, Ticket
from ._errors import TimeoutError

Result = TypeVar("Result")


class Work(Generic[Result]):
    """A call that is under way. Leave its buffers alone until `wait` has returned."""

    def __init__(self, owner: object, calls: Calls, ticket: Ticket, result: Result) -> None:
        self._owner = owner  # a communicator closes once nothing refers to it
        self._calls = calls
        self._ticket = ticket
        self._result = result

    @property
    def source(self) -> int | None:
        """The rank that a finished `recv` received from."""
        return self._ticket.source

    def is_completed(self) -> bool:
        """Whether `wait` would return, or raise, at once."""
        return self._calls.wait(self._ticket, 0)

    def wait(self, timeout: float | None = None) -> Result:
        """Returns the buffer, or raises the call's error. After `timeout`, the call goes on."""
        if timeout is None:
            self._calls.wait(self._ticket)
        elif not self._calls.wait(self._ticket, timeout):
            raise TimeoutError(f"the call is still under way after {timeout:g} s")
        if error := self._calls.error_of(self._ticket):
            raise error
        return self._result
