"""One fault on a running fabric: the thread that plays its script, and can be told to stop."""

import contextlib
import math
import threading
from collections.abc import Callable

from wiresum_controller.events import EventLog

from .. import LabError
from ..model.faults import Fault
from ..model.timeline import Script
from ..terminal import say


class Injection(threading.Thread):
    """It ends when the fault has been lifted. With a log, it notes there when it acts."""

    def __init__(
        self, fault: Fault, script: Script, elapsed: Callable[[], float], log: EventLog | None
    ) -> None:
        super().__init__(daemon=True)
        self.fault, self._script, self._elapsed, self._log = fault, script, elapsed, log
        self.error = ""
        self.settled = threading.Event()  # it has struck, or never will
        self._woken = threading.Event()
        self._abandoned = False

    def heal(self, log: EventLog) -> None:
        """Lifts it now, or calls it off if it has not struck."""
        self._log = log
        self._woken.set()

    def abandon(self) -> None:
        """The run is over, so nothing is started again."""
        self._abandoned = True
        self._woken.set()

    def run(self) -> None:
        try:
            with contextlib.closing(self._script):
                self._play()
        except LabError as error:
            self.error = f"{self.fault.text}: {error}"
            say(self.error)
        finally:
            self.settled.set()

    def _play(self) -> None:
        """Each event is noted before the deed, so that it comes before the controller's answer."""
        if self._wait_until(next(self._script)):
            return
        self._note("fault-struck")
        end = next(self._script)
        self.settled.set()
        self._wait_until(end)
        if not self._abandoned:
            self._note("fault-lifted")
            next(self._script, None)

    def _wait_until(self, moment: float) -> bool:
        """Returns whether it was woken earlier."""
        return self._woken.wait(None if moment == math.inf else moment - self._elapsed())

    def _note(self, event: str) -> None:
        if self._log is not None:
            self._log.add(event, self.fault.target, self.fault.text)
