"""Faults by hand, `shell`, `top` and the prompt, on fabrics that are running."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import termios
import time
from pathlib import Path

import pytest

from tests.commands import WIRESUM, wiresum, worker
from tests.waiting import PATIENCE, until
from wiresum_controller.questions import ask
from wiresum_lab import LabError
from wiresum_lab.emulator.registry import ROOT_VARIABLE, Home
from wiresum_lab.model.faults import KINDS
from wiresum_topologies.units import InputError

STAR = "--switch embedded --topology star:hosts=2"

# Root runs the commands as a user without capabilities, who must make a user namespace.
AS_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)

needs_iperf = pytest.mark.skipif(not shutil.which("iperf"), reason="iperf is not installed")


class Running:
    """A fabric with a folder of its own, so that no command needs its name."""

    def __init__(self, root, line, more):
        self.environment = {**os.environ, ROOT_VARIABLE: str(root), "TERM": "xterm"}
        self.environment["SHELL"] = "/bin/sh"
        self.process = self.start(line, *more, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        until(lambda: self.process.poll() is not None or any(root.glob("*/fabric.sock")))
        (socket,) = root.glob("*/fabric.sock")
        self.home = Home(socket.parent)

    def start(self, line, *more, before=(), **options):
        command = [*before, *AS_USER, "env", "--default-signal", WIRESUM, *line.split(), *more]
        return subprocess.Popen(command, env=self.environment, text=True, **options)

    def wiresum(self, line, *more, status=0, typed=""):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.start(line, *more, **streams)
        out, err = process.communicate(typed, PATIENCE)
        assert process.returncode == status, out + err
        return out + err

    def inside(self, node, script):
        """What `wiresum shell` does, without the second that it takes to load."""
        signals, noted = os.pipe()
        with tempfile.TemporaryFile("w+") as out, Path(os.devnull).open() as nothing:
            streams = [nothing.fileno(), out.fileno(), out.fileno(), signals]
            environment = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
            arguments = {"node": node, "command": ["sh", "-c", script], "folder": "/"}
            self.home.call("run", streams, environment=environment, **arguments)
            os.close(signals)
            os.close(noted)
            out.seek(0)
            return out.read()

    def round_trip(self):
        """From h0 to h1 in milliseconds, or None."""
        found = re.search(r"time=([\d.]+)", self.inside("h0", "ping -n -c 1 -W 3 h1"))
        return found and float(found[1])

    def fault(self, spec):
        return self.home.call("fault", spec=spec)

    def heal(self, spec=None):
        return {row["fault"]: row["state"] for row in self.home.call("heal", spec=spec)}

    def events(self):
        return [(row["event"], row["subject"]) for row in ask(self.home.control_socket, "events")]


@contextlib.contextmanager
def running(line, *more):
    with tempfile.TemporaryDirectory() as root:  # pytest's folders are too long for a socket
        fabric = Running(Path(root), line, map(str, more))
        with fabric.process:
            try:
                yield fabric
            finally:
                fabric.process.terminate()


@contextlib.contextmanager
def on_a_terminal(fabric, line, *more):
    """Gives the process, and a function that types keys and then waits for a pattern."""
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (24, 80))
    settings = termios.tcgetattr(slave)

    def answers(keys, pattern):
        os.write(master, keys.encode())
        seen, deadline = b"", time.monotonic() + PATIENCE
        while not re.search(pattern.encode(), seen, re.DOTALL):
            assert time.monotonic() < deadline, seen[-2000:]
            assert select.select([master], [], [], PATIENCE)[0], seen[-2000:]
            seen += os.read(master, 1 << 16)

    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    process = fabric.start(line, *more, before=["setsid", "--ctty"], **streams)
    try:
        yield process, answers
        assert termios.tcgetattr(slave) == settings
    finally:
        process.kill()
        process.wait()
        os.close(master)
        os.close(slave)


@pytest.fixture(scope="module")
def shared():
    with running(f"up {STAR} --link-rate unshaped") as fabric:
        yield fabric


@pytest.fixture
def star(shared):
    yield shared
    shared.heal()


def test_a_fault_takes_a_detour_only_while_it_is_in_force(star):
    def filters():
        return star.inside("h0", "tc filter show dev h0-eth0 egress")

    assert filters() == ""
    assert star.fault("delay:h0-leaf0:100ms") == [
        {"fault": "delay:h0-leaf0:100ms", "state": "in force"}
    ]
    star.fault("delay:h0-to-leaf0:50ms")
    assert star.round_trip() >= 250
    star.heal("delay:h0:100ms")
    assert star.round_trip() >= 50
    assert "Redirect" in filters()
    star.heal("delay")
    assert filters() == ""
    assert star.round_trip() is not None
    assert ("fault-struck", "h0-leaf0") in star.events()


def test_heal_lifts_only_what_matches(star):
    for spec in ("loss:all:1%", "loss:h1-to-leaf0:2%", "down:h0@1min", "pause:h1"):
        star.fault(spec)
    assert star.heal("loss:h1") == {"loss:h1-to-leaf0:2%": "lifted"}
    with pytest.raises(LabError, match=r"matches no fault; the faults are loss:all:1%, down:h0@"):
        star.heal("pause:h0")
    with pytest.raises(InputError, match="names no link"):
        star.fault("down:h7")
    assert star.heal() == {
        "loss:all:1%": "lifted",
        "down:h0@1min": "called off",
        "pause:h1": "lifted",
    }
    assert star.home.call("faults") == []


def test_counts_outlast_the_queues_that_a_rate_replaces(star):
    def sent():
        return star.home.call("sample")["links"][0]["bytes"][0]

    before = sent()
    for change in (lambda: star.fault("rate:h0:10Mbit"), star.heal, star.heal):
        star.inside("h0", "ping -c 1 -s 958 h1")  # a frame of 1,000 bytes
        change()
    assert sent() - before == 3000


def test_a_nic_gets_its_route_back(star):
    star.inside("h0", "ip link set h0-eth0 down; ip link set h0-eth0 up")
    assert star.round_trip() is not None


def test_a_clock_inside_a_switch_stops(star):
    def clock():
        return ask(star.home.control_socket, "switches")[0]["clock"]

    star.fault("stop-clock:leaf0")
    until(lambda: clock() == "stopped")
    star.heal()
    until(lambda: clock() == "running")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ctl fault", "needs a fault"),
        pytest.param("ctl slots leaf0", "takes no argument", marks=pytest.mark.wide),
        pytest.param("ctl heal --watch", "does not take it", marks=pytest.mark.wide),
        pytest.param("top --interval 0", "at least 0.1s", marks=pytest.mark.wide),
        pytest.param("shell h9", "not one of h0, h1, leaf0", marks=pytest.mark.wide),
        pytest.param("shell h0 -- nosuch", "not a program", marks=pytest.mark.wide),
    ],
)
def test_refusals(star, line, words):
    assert words in star.wiresum(line, status=2)


@pytest.mark.wide
def test_shell_passes_streams_arguments_status_and_signals(star):
    script = 'cat; echo "$RANK $1"; ls /sys/class/net; exit 7'
    said = star.wiresum("shell h1 -- sh -c", script, "sh", "$a  b", status=7, typed="in\n")
    assert said.startswith("in\n1 $a  b\n")
    assert "h1-eth0" in said
    for number, status in ((signal.SIGTERM, 143), (signal.SIGKILL, -9)):
        with star.start("shell h0 -- sleep 1000") as process:
            until(lambda: star.home.call("sample")["jobs"])
            process.send_signal(number)
            assert process.wait(PATIENCE) == status
        until(lambda: not star.home.call("sample")["jobs"])


@pytest.mark.wide
def test_shell_and_top_on_a_terminal(star):
    with on_a_terminal(star, "shell h1") as (process, answers):
        answers("echo $(uname -n) $(stty size); sleep 1000\n", r"h1 24 80")
        until(lambda: any("sleep" in job["command"] for job in star.home.call("sample")["jobs"]))
        answers("\x03", r"[#$] ")
        answers("exit 5\n", "")
        assert process.wait(PATIENCE) == 5
    with on_a_terminal(star, "top --interval 0.2s") as (process, answers):
        answers("", "h1-leaf0.*no faults")
        star.fault("duplicate:h1:1%")
        answers("", "duplicate:h1:1%.*in force")
        answers("q", r"\x1b\[\?1049l")  # it leaves the alternate screen
        assert process.wait(PATIENCE) == 0


@pytest.mark.wide
def test_keys_do_not_end_the_prompt(star):
    with on_a_terminal(star, "up --switch bridge --topology star:hosts=2") as (process, answers):
        answers("", "mininet> ")
        answers("\x1a\x1c", "")  # Ctrl-Z and Ctrl-\
        answers("h0 echo $((6 * 7)); read -r line; echo got $line; sleep 1000\n", "42")
        answers("keys\n", "got keys")
        answers("\x03", "mininet> ")
        answers("run echo $((6 * 8)); sleep 1000\n", "48.*48")
        answers("\x03", "mininet> ")
        answers("exit\n", "")
        assert process.wait(PATIENCE) == 0


@pytest.mark.wide
def test_sums_stay_right_under_every_fault_by_hand(tmp_path):
    faults = {
        "loss": "all:3%",
        "duplicate": "h0:20%",
        "corrupt": "leaf0-to-h1:10%",
        "reorder": "all:20%",
        "delay": "leaf0-spine0:2ms",
        "rate": "h0:20Mbit",
        "down": "leaf1-spine0",
        "kill": "spine0",
        "restart": "spine1",
        "stop-clock": "leaf0",
        "pause": "h1",
    }
    assert set(faults) == set(KINDS)
    report, stop = tmp_path / "report.json", tmp_path / "stop"
    line = "run --switch embedded --topology leaf-spine:leaves=2 --workers h0,h1,h2 --report"
    with running(line, report, *worker("until_told", stop)) as fabric:

        def counted(name):
            return ask(fabric.home.control_socket, "counters", "leaf0")[0][name]

        def await_more(name, count):
            goal = counted(name) + count
            until(lambda: counted(name) >= goal)

        def shows_a_load():
            views.append(fabric.wiresum("top --interval 0.3s"))
            return float(re.search(r"h0-leaf0 +100 Mbit/s +([\d.]+)", views[-1])[1]) > 1

        views = []
        await_more("results", 1)
        for kind, rest in faults.items():
            fabric.fault(f"{kind}:{rest}")
            await_more(*(("ticks", 20) if kind == "pause" else ("results", 150)))
            if kind == "down":
                until(lambda: ("link-down", "leaf1-spine0") in fabric.events())
                until(shows_a_load)
            fabric.heal()
        assert "loss:h2:1%: in force" in fabric.wiresum("ctl fault loss:h2:1%")
        assert "loss:h2:1%: lifted" in fabric.wiresum("ctl heal loss:h2")
        stop.touch()
        assert fabric.process.wait(PATIENCE) == 0

    assert re.search(r"leaf1-spine0 +100 Mbit/s .* down", views[-1])
    assert re.search(r"3 of 3 +running +python\S* -m tests.fabric.workers until_told", views[-1])
    results = json.loads(report.read_text())
    records = results["faults"][: len(faults)]
    assert [record["fault"].partition(":")[0] for record in records] == list(faults)
    assert all(record["struck_at"] < record["lifted_at"] for record in records)
    assert all(record["packets"] > 0 for record in records if record["fault"] != "pause:h1")
    for event in ("fault-struck", "fault-lifted"):
        noted = [each["detail"] for each in results["events"] if each["event"] == event]
        assert noted == [record["fault"] for record in results["faults"]]


# What is typed at the prompt, in this order, and a pattern for all that it answers.
HABITS = [
    ("nodes", r"available nodes are: \nh0 h1 leaf0\n"),
    ("dpctl dump-flows", r".*P4Runtime, not OpenFlow.*\n"),
    ("source nosuch", r".*there is no file 'nosuch'\n"),
    ("source {folder}/itself", r"one\n.*reads itself\n"),
    ("link h0 leaf0 down", ""),
    ("links", r"h0-eth0<->leaf0-eth0 \(DOWN DOWN\) \nh1-eth0<->leaf0-eth1 \(OK OK\) \n"),
    ("pingall 0.1", r"(?s).*100% dropped.*"),
    ("link h0 leaf0 up", ""),
    ("pingpair", r"(?s).* 0% dropped.*"),
    ("link h0 h1 down", r".*no link joins h0 and h1\n"),
    ("switch leaf0 stop", ""),
    ("pingall 0.1", r"(?s).*100% dropped.*"),
    ("switch leaf0 start", ""),
    ("pingpairfull", r"(?s).*h0->h1: 1/1.*"),
    ("py h0.intf().config(delay='100ms')", ""),
    ("h0 ping -c 1 h1", r"(?s).*time=\d{3,} ms.*"),
    ("py h0.intf().config(jitter='1ms')", r".*but not jitter.*\n"),
    ("heal delay:h0", r"delay:h0-to-leaf0:100ms: lifted\n"),
    ("py net.stop()", r"stop: the fabric runs until .*\n"),
    ("py net.addHost('h2')", r"addHost: a running fabric keeps .*\n"),
    ("py h0.setIP('10.0.0.9')", r"setIP: .*cannot change\n"),
    ("py exit()", r".*only the command `exit`.*\n"),
    ("xterm h0", r".*no local display.*\n"),
    ("h0 exit", r"exit\n"),
    ("h0 kill -9 $$", r"Killed\n"),
    ("h0 cat", ""),
    ('h0 echo "open', r".*unexpected EOF.*\n"),
    ("h0 PS1=x; printf '\\1\\177#\\377'  # a comment", "\x01\x7f#\ufffd"),
    ("h0 echo $RANK", r"0\n"),
    ("nosuch", r".*no command and no node.*\n"),
    ("run echo $WORLD_SIZE $MASTER_PORT", r"(\[[01]\] 2 29501\n){2}"),
    ("run [ $RANK = 0 ] || exit 3", r"wiresum: rank 1 ended with status 3\n"),
    ("run sleep 1000 &", ""),
    ("stop", r".*ended with status 137\n"),
]


@pytest.mark.wide
def test_mininets_habits_work_or_are_refused(tmp_path):
    (tmp_path / "itself").write_text(f"\ufeffsh echo one\r\nsource {tmp_path}/itself\r\n")
    typed = "".join(line.replace("{folder}", str(tmp_path)) + "\n" for line, _ in HABITS)
    report = tmp_path / "report.json"
    done = subprocess.run(
        [WIRESUM, "up", *STAR.split(), "--fault", "delay:h1:1ms", "--report", report],
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "DISPLAY": ""},
        text=True,
        timeout=280,
        check=True,
    )
    for (line, pattern), said in zip(HABITS, done.stdout.split("mininet> ")[1:-1], strict=True):
        assert re.fullmatch(pattern, said), line
    assert [record["fault"] for record in json.loads(report.read_text())["faults"]] == [
        "delay:h1:1ms",
        "down:h0-leaf0",
        "kill:leaf0",
        "delay:h0-to-leaf0:100ms",
    ]


@pytest.mark.wide
@needs_iperf
def test_iperf_measures_or_gives_up():
    typed = "py net.iperf(seconds=1)\nlink h0 leaf0 down\npy net.iperf(seconds=1)\n"
    done = wiresum("up --switch bridge --topology star:hosts=2 --link-rate 10Mbit", input=typed)
    assert 1 < float(re.search(r"Results: \['([\d.]+) Mbits/sec'", done.stderr)[1]) < 11
    assert "did not finish" in done.stderr
