"""A fabric shares nothing with the machine, and leaves nothing on it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.commands import WIRESUM, wiresum, worker
from tests.wide import wide

SYSCTLS = ["core/rmem_max", "core/wmem_max", "core/netdev_max_backlog", "ipv4/tcp_rmem"]


def machine():
    files = (Path("/proc/sys/net", name) for name in SYSCTLS)
    sysctls = [file.read_text() for file in files if file.exists()]
    return sysctls, sorted(Path("/sys/class/net").iterdir()), Path("/etc/hosts").read_text()


def descendants(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return [process for child in children for process in (child, *descendants(child))]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@contextlib.contextmanager
def running_fabric(stop):
    """Gives the command's process and the fabric's name, once the workers are summing."""
    # A test run in the background inherits an ignored SIGINT, and would hand that on.
    command = ["env", "--default-signal", WIRESUM, "run", "--switch", "embedded"]
    command += ["--topology", "star:hosts=2"]
    with subprocess.Popen(
        [*command, *worker("until_told", stop)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process, json.loads(process.stdout.readline()[4:])
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        wide("normal", 0),
        ("ctrl-c", 130),
        wide("SIGINT", 130),
        wide("SIGTERM", 143),
        wide("SIGKILL", -9),
    ],
)
def test_nothing_is_left(ending, status, tmp_path):
    before = machine()
    with running_fabric(tmp_path / "stop") as (process, name):
        family = descendants(process.pid)
        assert len(family) >= 8
        if ending == "normal":
            (tmp_path / "stop").touch()
        elif ending == "ctrl-c":
            os.killpg(process.pid, signal.SIGINT)
        else:
            process.send_signal(signal.Signals[ending])
        assert "Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode == status
    deadline = time.monotonic() + 30
    while any(map(is_running, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, family))
    assert machine() == before
    assert not list(Path("/tmp").glob(f"wiresum-*/{name}"))


@pytest.mark.wide
def test_two_fabrics_run_side_by_side(tmp_path):
    stop = tmp_path / "stop"
    with running_fabric(stop) as (first, one), running_fabric(stop) as (second, other):
        refusal = wiresum("ctl counters", status=1).stderr
        assert one in refusal
        assert other in refusal
        assert "leaf0" in wiresum(f"ctl counters --fabric {one}").stdout
        environment = {**os.environ, "WIRESUM_FABRIC": other}
        assert (
            "switches are leaf0"
            in wiresum("ctl slots --switch s9", status=1, env=environment).stderr
        )
        stop.touch()
        assert [first.wait(60), second.wait(60)] == [0, 0]


@pytest.mark.wide
def test_control_goes_only_through_an_owner_only_folder():
    script = """
import os, pathlib
home = pathlib.Path(os.environ["WIRESUM_RUNTIME_DIR"], os.environ["WIRESUM_FABRIC"])
tables = [p for p in pathlib.Path("/proc/1/net").iterdir() if p.name.rstrip("6") in ("tcp", "udp")]
print(oct(home.stat().st_mode & 0o777), sum(len(p.read_text().splitlines()) - 1 for p in tables))
"""
    done = wiresum("run --switch embedded --topology star:hosts=1 --", sys.executable, "-c", script)
    assert done.stdout == "[0] 0o700 0\n"
