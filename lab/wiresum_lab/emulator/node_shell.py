"""Makes a Mininet node's shell safe to type into.

Mininet writes a command to an interactive bash, and reads until the prompt, a DEL character. It
waits for ever if a quote is left open, or the prompt is changed, or the shell ends, which also
takes the host's namespace along. Binary output ends the wait too early. So here:

- commands go to a second bash, which the first starts again whenever it ends;
- each is the argument of `eval`, and so is a whole line to the shell;
- the prompt is a random marker, and is set again before it is printed.
"""

import codecs
import contextlib
import os
import re
import secrets
import select
import shlex
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from wiresum_topologies.units import InputError

from .. import LabError

_LONGEST_LINE = 4000  # bytes; a terminal drops what comes after 4,095
_MOST_INTERRUPTS = 3
_LOOK_AGAIN = 500  # milliseconds, after which a silent shell is checked for life
_MOST_STALE_READS = 64  # a program in the background may never stop writing


class NodeShell:
    """It takes the place of the node's `sendCmd`, `monitor` and `sendInt`, which `cmd` uses."""

    def __init__(self, node: Any, environment: Mapping[str, str]) -> None:
        self._node, self._marker = node, f"\x7f{secrets.token_hex(4)}:"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unread, self._interrupts = "", 0
        node.pollOut.modify(node.master, select.POLLIN)  # Mininet's also wakes when it may write
        settings = {**environment, "HISTFILE": ""}
        node.cmd(shlex.join(["export", *map("=".join, settings.items())]))
        prompt = rf"PS1='\177{self._marker[1:]}$!;'"
        bash = f"PROMPT_COMMAND={shlex.quote(prompt)} bash --norc --noediting +m -is"
        # With job control, the first bash takes the terminal back from a second that was killed.
        node.sendCmd(f"set -m; trap : INT; while :; do {bash} mininet:{node.name}; done")
        node.sendCmd, node.monitor, node.sendInt = self.send, self.monitor, self.interrupt
        node.waitOutput()

    def send(self, *words: Any, printPid: bool = False, stdin: str = "", **_: object) -> None:
        """`stdin` is a file to read in place of the node's terminal."""
        listed = words[0] if len(words) == 1 and isinstance(words[0], list) else words
        command = " ".join(map(str, listed))
        # To the terminal, a control character in the line would be a key such as Ctrl-C.
        escaped = "".join(f"\\x{ord(c):02x}" if c < " " or c in "'\\\x7f" else c for c in command)
        line = f"eval $'{escaped}'" + (f" <{stdin}" if stdin else "")
        if len(line.encode()) > _LONGEST_LINE:
            raise InputError("the command is too long for a terminal; put it in a script")
        self._unread = "".join(self.monitor(0) for _ in range(_MOST_STALE_READS)) + self._unread
        if self._node.waiting:
            raise LabError(f"{self._node} is busy with `{self._node.lastCmd}`; Ctrl-C ends that")
        self._interrupts = 0
        self._node.write(line + "\n")
        self._node.lastCmd, self._node.waiting = command, True

    def monitor(self, timeoutms: int | None = None, findPid: bool = True) -> str:
        """The output that has come. At the prompt, the node stops `waiting`."""
        node = self._node
        if node.shell.poll() is not None:
            node.waiting = False
            raise LabError(f"someone has killed {node}'s shell, and it is gone; start a new fabric")
        if node.pollOut.poll(_LOOK_AGAIN if timeoutms is None else timeoutms):
            self._unread += self._decoder.decode(os.read(node.master, 1 << 16))
        text, self._unread = self._unread, ""
        for pid in re.findall(prompt := rf"{self._marker}(\d*);", text):
            node.waiting, node.lastPid = False, int(pid) if pid else None
        text = re.sub(rf"{prompt}|^\[\d+\] \d+\r\n", "", text)  # bash announces each job
        if begun := re.search(r"\x7f[0-9a-f]{0,8}(:\d*)?\Z", text):  # half of a prompt, perhaps
            text, self._unread = text[: begun.start()], begun[0]
        return text

    def interrupt(self) -> None:
        """Ctrl-C. The third for one command kills the second bash and all that it has started."""
        self._interrupts += 1
        if self._interrupts != _MOST_INTERRUPTS:
            self._node.write("\x03")
            return
        for pid in list(_descendants(self._node.pid)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _descendants(pid: int) -> Iterator[int]:
    """Each comes before its children."""
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            for child in map(int, listing.read_text().split()):
                yield child
                yield from _descendants(child)
