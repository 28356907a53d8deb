"""The process group for torchft, alone and under its real `Manager` and lighthouse."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest

pytest.importorskip("torchft", reason="torchft is not installed")

import torch
import torch.distributed as dist
import torchft
from torchft.checkpointing.pg_transport import PGTransport
from torchft.coordination import LighthouseServer

import wiresum
from tests.torch_backend.ranks import LOOPBACK, PROCESSES, TIMEOUT
from tests.waiting import until
from wiresum.torch import Options
from wiresum.torch.ft import ProcessGroupWiresum

PATIENCE = timedelta(seconds=TIMEOUT)


def new_store():
    return dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)


@pytest.fixture
def configure():
    """Makes these groups a quorum, as their managers would."""
    store, quorums = new_store(), []

    def make_quorum(groups, global_ranks=None):
        quorums.append(groups)
        address = f"127.0.0.1:{store.port}/{len(quorums)}"

        def join(rank):
            groups[rank].configure(address, "", rank, len(groups), global_ranks=global_ranks)

        with ThreadPoolExecutor(len(groups)) as pool:
            list(pool.map(join, range(len(groups))))

    yield make_quorum
    for group in (group for quorum in quorums for group in quorum):
        group.abort()


def assert_sums(groups):
    inputs = torch.randint(1000, (len(groups), 5000)).float()
    tensors = inputs.clone()
    works = [
        g.allreduce([x], dist.AllreduceOptions()) for g, x in zip(groups, tensors, strict=True)
    ]
    for work in works:
        assert torch.equal(work.get_future().wait()[0], inputs.sum(dim=0))


def test_quorums_of_any_members_follow_each_other_and_leave_nothing_behind(configure):
    groups = [ProcessGroupWiresum(PATIENCE, Options(algorithm="ring")) for _ in range(3)]
    threads = set(threading.enumerate())
    for members in ([0, 1, 2], [2, 0], [1], [1, 2, 0]):
        configure(quorum := [groups[member] for member in members], [0] * len(members))
        assert_sums(quorum)
        assert quorum[0].size() == len(members)
    assert groups[0].stats()["algorithms"] == {"ring": 1}
    for group in groups:
        group.shutdown()
    assert set(threading.enumerate()) <= threads
    with pytest.raises(wiresum.Error, match="has no quorum"):
        groups[0].barrier()


def test_a_new_quorum_ends_a_call_that_waits_for_a_silent_replica(configure):
    configure(groups := [ProcessGroupWiresum(PATIENCE) for _ in range(2)])
    waiting = groups[0].allreduce([torch.ones(4)], dist.ReduceOp.SUM).get_future()
    configure(groups[:1])
    with pytest.raises(RuntimeError, match="PeerLostError"):
        waiting.wait()
    assert_sums(groups[:1])


def test_a_caller_other_than_the_manager_gets_the_error_from_the_work(configure):
    configure(groups := [ProcessGroupWiresum(PATIENCE) for _ in range(2)])
    groups[1].abort()
    with pytest.raises(wiresum.PeerLostError, match="lost rank 1"):
        groups[0].allreduce([torch.ones(4)], dist.ReduceOp.SUM).wait()


def test_a_timeout_holds_at_once_and_names_the_replica(configure):
    configure(groups := [ProcessGroupWiresum(PATIENCE) for _ in range(2)], [4, 7])
    groups[0].set_timeout(timedelta(seconds=0.2))
    with pytest.raises(wiresum.TimeoutError, match=r"0.2 s waiting for rank 1 \(global rank 7\)"):
        groups[0].barrier().wait()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"timeout": 30}, "must be a timedelta, not int"),
        ({"timeout": timedelta(0)}, "timeout"),
        ({"pg_options": "ring"}, "must be a wiresum.torch.Options"),
    ],
)
def test_bad_arguments_are_refused_before_any_quorum(arguments, words):
    with pytest.raises(wiresum.Error, match=words):
        ProcessGroupWiresum(**arguments)


@pytest.mark.wide
def test_nothing_else_loads_torchft():
    program = "import sys, wiresum.torch._group; sys.exit('torchft' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=TIMEOUT)


DEATH, LAST_STEPS = 5, 20  # the step at which a replica dies; those after it has been replaced


def replica(number, dies, lighthouse, folder):
    """Fits a line. Every replica starts with other weights, and has data of its own."""
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    torch.manual_seed(os.getpid())
    model, store, group = torch.nn.Linear(8, 1), new_store(), ProcessGroupWiresum(PATIENCE)
    sizes = []  # of each step that was taken; a newcomer is handed them with the weights

    def load(state):
        model.load_state_dict(state["model"])
        sizes[:] = state["sizes"]

    manager = torchft.Manager(
        pg=group,
        load_state_dict=load,
        state_dict=lambda: {"model": model.state_dict(), "sizes": list(sizes)},
        min_replica_size=2,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=f"replica{number}",
        hostname="127.0.0.1",
        checkpoint_transport=PGTransport(group, PATIENCE, torch.device("cpu")),
    )
    parallel = torchft.DistributedDataParallel(manager, model)
    optimizer = torchft.Optimizer(manager, torch.optim.SGD(model.parameters(), lr=0.2))
    errors = []
    while sizes[-LAST_STEPS:] != [3] * LAST_STEPS or not Path(folder, "went on").exists():
        optimizer.zero_grad()
        if dies and sizes.count(3) == DEATH:
            os.kill(os.getpid(), signal.SIGKILL)  # the others go on to sum in this quorum
        x = torch.randn(64, 8)
        torch.nn.functional.mse_loss(parallel(x)[:, 0], x @ torch.arange(8.0)).backward()
        optimizer.step()
        if error := manager.errored():
            errors.append(str(error))
        else:
            sizes.append(manager.num_participants())
        if errors and sizes[-3:] == [2] * 3:
            Path(folder, "went on").touch()
    torch.save((model.weight.data, sizes, errors, group.stats()), f"{folder}/{number}")
    manager.shutdown(wait=False)
    group.shutdown()


@pytest.mark.wide
def test_training_goes_on_while_a_replica_is_killed_and_replaced(tmp_path):
    """The first replica dies, whose store the quorum met in."""
    lighthouse = LighthouseServer(
        "127.0.0.1:0",
        2,
        join_timeout_ms=1000 * TIMEOUT,
        quorum_tick_ms=10,
        heartbeat_timeout_ms=2000,
    )
    address = f"http://127.0.0.1:{lighthouse.address().rpartition(':')[2]}"
    processes = []

    def start(number, dies):
        processes.append(PROCESSES.Process(target=replica, args=(number, dies, address, tmp_path)))
        processes[-1].start()

    try:
        for number in range(3):
            start(number, dies=number == 0)
        until((tmp_path / "went on").exists)
        start(0, dies=False)
        for process in processes:
            process.join(TIMEOUT)
        assert [process.exitcode for process in processes] == [-signal.SIGKILL, 0, 0, 0]
    finally:
        for process in processes:
            process.kill()
        lighthouse.shutdown()

    results = [torch.load(tmp_path / str(number)) for number in range(3)]
    for number, (weights, sizes, errors, stats) in enumerate(results):
        assert torch.equal(weights, results[0][0])
        assert torch.allclose(weights[0], torch.arange(8.0), atol=0.01)
        assert f"{'3' * DEATH}222" in "".join(map(str, sizes))
        assert number == 0 or "lost rank 0" in errors[0]
        assert sum(stats["algorithms"].values()) >= LAST_STEPS
