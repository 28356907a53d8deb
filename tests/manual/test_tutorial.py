"""The tutorial's commands, as they are written, have the effects that it describes."""

import contextlib
import json
import re
import shlex
import shutil
import signal
import subprocess

import pytest

from tests.pages import ACTIVATED, CLONE, TUTORIAL, commands, fenced

pytestmark = pytest.mark.timeout(600)

# Each test unpacks its step, so a command that is added to the page cannot go untested.
SETUP, SUM, SLOTS, BLOCK, LINK, SPINE, CHANGE = (
    [line for match in fenced("sh", section) for line in commands(match[2])]
    for section in re.split(r"^## \d\.", TUTORIAL.read_text(), flags=re.MULTILINE)
)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    for name in (".venv", "examples", "Makefile", "tests"):
        (tmp_path / name).symlink_to(CLONE / name)
    monkeypatch.chdir(tmp_path)


def output(line):
    return subprocess.check_output(["bash", "-ec", line], env=ACTIVATED, text=True)


def rows(text):
    return [line.split() for line in text.splitlines()]


def counters(text):
    """Each counter's value on each switch, from the table of `wiresum ctl counters`."""
    return {name: [int(n.replace(",", "")) for n in values] for name, *values in rows(text)[2:]}


class Terminal:
    """The reader's first terminal, in which a fabric runs."""

    def __init__(self, process):
        self._process = process
        self._fabric = self.wait_for(r"starting (\S+):")[1]

    def wait_for(self, pattern):
        seen = []
        for line in self._process.stdout:
            if match := re.search(pattern, line):
                return match
            seen.append(line)
        pytest.fail(f"the run ended without printing {pattern!r}:\n{''.join(seen)}")

    def ask(self, line, until=""):
        """Repeats a command in the second terminal until it prints this, or fails."""
        while not re.search(until, text := output(f"WIRESUM_FABRIC={self._fabric} {line}")):
            pass
        return text


@contextlib.contextmanager
def running(line):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(shlex.split(line), env=ACTIVATED, **pipes) as process:
        try:
            terminal = Terminal(process)
            terminal.wait_for("sum 0 is right")
            yield terminal
        finally:
            process.send_signal(signal.SIGINT)
            rest = process.communicate()[0]
    assert "is wrong" not in rest


def test_setting_up():
    make, activate = SETUP
    script = f"(cd {shlex.quote(str(CLONE))} && {make}); {activate}; command -v wiresum"
    found = subprocess.check_output(["bash", "-ec", script], text=True)
    assert found.endswith(".venv/bin/wiresum\n")


def test_summing_a_tensor():
    (run,) = SUM
    expected = [f"[{rank}] the mean of ranks 0 to 7 is 3.5" for rank in range(8)]
    assert sorted(output(run).splitlines()) == expected


def test_watching_the_slots():
    run, show_slots, show_counters = SLOTS
    with running(run) as terminal:
        # A slot that holds the sum of this leaf's two hosts, for a leader on another leaf.
        terminal.ask(show_slots, until=r"leaf0 .* flushed .* h[2-7] +2 +h0 h1 ")
        counted = counters(terminal.ask(show_counters))
    assert all(counted["additions"][:4])
    assert all(counted["early_flushes"][:4])


def test_following_one_block(tmp_path):
    run, tree, tshark = BLOCK
    assert "sum 0 is right" in output(run)
    packets = [row[1:] for row in rows(output(tree))[2:-1]]
    # On a busy machine the block may reach its leader in several parts.
    arrived = [rank for _, to, _, *ranks in packets if to == "h1" for rank in ranks]
    assert set(arrived) == set("0234567")
    assert any(kind == "contribution" and len(ranks) > 1 for _, _, kind, *ranks in packets)
    assert ["h1", "leaf0", "result", *"01234567"] in packets
    assert (tmp_path / "captures/block-9.png").stat().st_size
    if not shutil.which("tshark"):
        pytest.skip("all but the last command passed; tshark is not installed")
    assert re.search(r"kind: contribution.*sequence: 9\n", output(tshark), re.DOTALL)


def test_filling_a_link(tmp_path):
    def detours_and_spines_used(run):
        assert "sum 0 is right" in output(run.replace(" -- ", " --report run.json -- "))
        report = json.loads((tmp_path / "run.json").read_text())
        switches = {switch["switch"]: switch for switch in report["switches"]}
        used = [spine for spine in ("spine0", "spine1") if switches[spine]["allocations"]]
        return switches["leaf0"]["detours"], used

    static, adaptive = LINK
    assert detours_and_spines_used(static) == (0, ["spine0"])
    detours, used = detours_and_spines_used(adaptive)
    assert detours > 0
    assert "spine1" in used


def test_killing_a_spine():
    run, show_events = SPINE
    with running(run) as terminal:
        terminal.ask(show_events, until=r"switch-down +spine0")
        # A sum takes 0.8 s at least, so this one began after the fault.
        terminal.wait_for("sum 13 is right")


@pytest.mark.skipif(not shutil.which("p4c-bm2-ss"), reason="p4c is not on PATH")
def test_changing_the_switch(tmp_path):
    """It changes a copy of p4src, which the fabric alone sees in place of the clone's."""
    edit, compile_it, run, show_counters, undo = CHANGE
    shutil.copytree(CLONE / "p4src", tmp_path / "p4src")
    (line,) = fenced("p4", TUTORIAL.read_text())
    assert line[2] in (tmp_path / "p4src/expectations.p4").read_text()
    output(f"git init --quiet; git add p4src; {edit}; {compile_it}")
    mounted = f"mount --bind p4src {shlex.quote(str(CLONE / 'p4src'))} && exec {run}"
    private = f"unshare --map-current-user --keep-caps --mount sh -c {shlex.quote(mounted)}"
    with running(private) as terminal:
        counted = counters(terminal.ask(show_counters))
    assert not any(counted["early_flushes"])
    assert all(counted["timeout_flushes"][:4])
    assert output(f"{undo}; git diff") == ""
