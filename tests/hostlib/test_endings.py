"""Processes that end, fork and are interrupted, and what a closed communicator lets go of."""

import contextlib
import gc
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import wiresum
from tests.hostlib.test_queues import exchange

# Each program is one rank. They are told when to go on by a line on their input.
PRELUDE = """
import os, sys, threading, time
import numpy as np
import wiresum, wiresum._calls
wiresum._calls._GRACE = 0.2
"""


@pytest.fixture
def start(master):
    with contextlib.ExitStack() as stack:

        def start(*programs):
            ranks = []
            for rank, program in enumerate(programs):
                place = {"RANK": rank, "WORLD_SIZE": len(programs), "MASTER_PORT": master[1]}
                place = {name: str(value) for name, value in place.items()}
                process = subprocess.Popen(
                    [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(program)],
                    env={**os.environ, **place, "MASTER_ADDR": master[0]},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
                ranks.append(stack.enter_context(process))
                stack.callback(process.kill)
            return ranks

        yield start


# No test waits as long as these ranks' timeout, so one that passes has not run into it.
LATE_RECEIVER = """
comm = wiresum.init(1000)
input()
try:
    print(comm.recv(np.empty(100_000), 0).sum())
except wiresum.Error as error:
    print(type(error).__name__, error)
"""
LONG_SEND = "comm = wiresum.init(1000); comm.send(np.ones(100_000), 1, async_op=True)"


@pytest.mark.parametrize(
    "program",
    [
        f"{LONG_SEND}; sys.exit(3)",
        f"def main():\n    {LONG_SEND}\n    return 3\nraise SystemExit(main())",
        f"{LONG_SEND}\ntry:\n    sys.exit(3)\nfinally:\n    comm.close()",
        f"{LONG_SEND}\ntry:\n    1 / 0\nexcept Exception:\n    comm.close()\nos._exit(3)",
        """
        comm = wiresum.init(1000)
        queue = comm.queue()
        queue.enqueue_wait_for(wiresum.Counter(), 1)
        queue.enqueue_compute(print)
        sys.exit(3)
        """,
    ],
    ids=["exit", "returned status", "finally", "except", "queue"],
)
def test_a_rank_that_gives_up_ends_without_its_peer(start, program):
    quitter, peer = start(program, LATE_RECEIVER)
    assert quitter.wait(60) == 3
    assert peer.communicate("\n", 60)[0].startswith("PeerLostError lost rank 0")


@pytest.mark.parametrize("ending", ["", "sys.exit(0)", "del comm"])
def test_a_rank_that_ends_well_waits_for_a_late_peer(start, ending):
    sender, peer = start(f"{LONG_SEND}; print('sent'); {ending}", LATE_RECEIVER)
    assert sender.stdout.readline() == "sent\n"
    time.sleep(0.8)
    assert peer.communicate("\n", 60)[0] == "100000.0\n"
    assert sender.wait(60) == 0


def test_a_blocking_send_needs_no_exit_handler(start):
    """The receiver is stopped while the sender fills their shared memory."""
    sender, receiver = start(
        """
        comm = wiresum.init(1000)
        print("met"), input()
        for step in range(14):
            comm.send(np.full(8000, step), 1)
        os._exit(0)
        """,
        """
        comm = wiresum.init(1000)
        print("met"), input()
        print([int(comm.recv(np.empty(8000, int), 0)[-1]) for _ in range(14)])
        """,
    )
    assert [rank.stdout.readline() for rank in (sender, receiver)] == ["met\n"] * 2
    receiver.send_signal(signal.SIGSTOP)
    print(file=sender.stdin, flush=True)
    time.sleep(0.3)
    receiver.send_signal(signal.SIGCONT)
    assert sender.wait(60) == 0
    assert receiver.communicate("\n", 60)[0] == f"{list(range(14))}\n"


def test_a_ready_send_is_confirmed_though_its_receiver_has_ended(start):
    program = """
        comm = wiresum.init(1000)
        x, queue = np.ones(1), comm.queue()
        comm.match(request := comm.recv_init(x, 0) if comm.rank else comm.send_init(x, 1, 0, True))
        if comm.rank:
            queue.enqueue_start(request), queue.wait()
        comm.barrier()
        if comm.rank == 0:
            queue.enqueue_start(request)
        queue.enqueue_wait(request)
        if comm.rank == 0:
            input()
        queue.wait()
        os._exit(0)
        """
    sender, receiver = start(program, program)
    assert receiver.wait(60) == 0
    sender.communicate("\n", 60)
    assert sender.returncode == 0


def test_a_daemon_thread_in_a_call_does_not_abort_the_exit(start):
    (rank,) = start(
        """
        import atexit
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)  # while the interpreter exits, and the thread comes back from its wait
        comm, slow = wiresum.init(1000), Slow()
        comm.recv(np.zeros(1), 0, async_op=True)
        threading.Thread(target=comm._engine.wait, args=(0, 0.1, 0), daemon=True).start()
        atexit._clear()
        """
    )
    assert rank.wait(60) == 0


def test_a_forked_child_does_not_hide_a_death(start):
    parent, peer = start(
        """
        comm = wiresum.init(1000)
        os._exit(9) if os.fork() else input()
        """,
        """
        comm = wiresum.init(1000)
        try:
            comm.barrier()
        except wiresum.PeerLostError as error:
            print(error)
        """,
    )
    assert peer.communicate(timeout=60)[0] == "lost rank 0: its connection ended\n"
    parent.communicate("\n", 60)


def test_a_forked_child_can_have_a_communicator_of_its_own(start):
    (rank,) = start(
        """
        still_open = wiresum.init()
        wiresum.init().close()
        if child := os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        with wiresum.init() as own:
            del still_open
            print(own.allreduce(np.ones(1))[0])
        """
    )
    assert (rank.communicate(timeout=60)[0], rank.returncode) == ("1.0\n", 0)


def test_a_closed_communicator_keeps_no_thread_or_descriptor(on_ranks):
    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]

    def work(comm):
        (queue := comm.queue()).wait()
        return comm, queue

    gc.collect()
    before, until = held(), time.monotonic() + 20
    kept = on_ranks(3, work, hosts="aab")
    assert all(isinstance(each, tuple) for each in kept)
    while any(np.greater(held(), before)):  # a queue's thread ends by itself
        assert time.monotonic() < until, (before, held())
        time.sleep(0.01)


@contextlib.contextmanager
def interrupt_at(point):
    """Python runs a signal handler as a function starts, or once a builtin has returned."""
    points, package = itertools.count(), f"{Path(wiresum.__file__).parent}/"

    def profile(frame, event, _):
        inside = frame.f_code.co_filename.startswith(package)
        if inside and event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        yield
    finally:
        sys.setprofile(None)


def errors_despite_interrupts(prepare):
    """Interrupts the first of some waits at each point in turn, and then makes them all again."""
    for point in itertools.count():
        waits, told, interrupted = prepare(), 0, False
        try:
            with interrupt_at(point):
                waits[0]()
        except KeyboardInterrupt:
            interrupted = True
        except wiresum.Error:
            told, waits = 1, waits[1:]
        for wait in waits:
            try:
                wait()
            except wiresum.Error:
                told += 1
        yield told
        if not interrupted:
            return


def test_an_interrupt_at_any_point_loses_no_outcome(on_ranks):
    def work(comm):
        def misfits():
            receives = [comm.recv(np.zeros(2), 0, async_op=True) for _ in range(3)]
            for _ in receives:
                comm.send(np.zeros(1), 0, async_op=True)
            return [receive.wait for receive in reversed(receives)]

        def failed_step():
            (queue := comm.queue()).enqueue_compute(lambda: comm.send(b"", 7))
            return [queue.wait]

        return [list(errors_despite_interrupts(each)) for each in (misfits, failed_step)]

    ((of_calls, of_queue),) = on_ranks(1, work)
    assert len(of_calls) > 10 < len(of_queue)
    assert (set(of_calls), set(of_queue)) == ({3}, {1})


def test_an_interrupted_start_is_made_once_or_not_at_all(on_ranks):
    def work(comm):
        queue, request = comm.queue(), comm.allreduce_init(np.ones(1))
        comm.match(request)
        states = set()
        for point in range(40):
            with contextlib.suppress(KeyboardInterrupt), interrupt_at(point):
                queue.enqueue_start(request)
            queue.wait()
            states.add(request.started)
            queue.enqueue_wait(request) if request.started else exchange(queue, request)
            queue.wait()
        return states

    assert on_ranks(1, work) == [{False, True}]
