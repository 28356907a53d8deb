"""A rank makes room for its descriptors, and one that cannot says so."""

import json
import subprocess
import sys

import pytest

from tests.wide import wide

# Jobs of forked ranks, in which rank 1 has ever more descriptors to spare, until they are enough.
PROGRAM = """
import json, multiprocessing, os, resource, sys
import wiresum._bootstrap.hello
from wiresum._communicator import Communicator
from wiresum._planning.dispatcher import load_tuning
from wiresum._bootstrap.rendezvous import World

port, hosts, tuning = int(sys.argv[1]), sys.argv[2], load_tuning()
wiresum._bootstrap.hello._HELLO_TRIES = 1

def as_rank(rank, spare, is_hard, report):
    world = World(rank, len(hosts), ("127.0.0.1", port), hosts[rank])
    if rank == 1:
        used = set(map(int, os.listdir("/proc/self/fd")))
        limit = max(used) + 1
        while (taken := os.open(os.devnull, os.O_RDONLY)) < limit:
            pass
        os.close(taken)
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        limit += spare
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit if is_hard else hard))
    try:
        with Communicator(world, 60.0, tuning) as comm:
            comm.barrier()
        outcome = "met"
    except Exception as error:
        outcome = f"{type(error).__name__}: {error}"
    if rank == 1:
        report.send(outcome)

def job(spare, is_hard):
    context = multiprocessing.get_context("fork")
    outcome, report = context.Pipe()
    task = spare, is_hard, report
    ranks = [context.Process(target=as_rank, args=(rank, *task)) for rank in range(len(hosts))]
    for rank in ranks:
        rank.start()
    text = outcome.recv() if outcome.poll(100) else "no word"
    for rank in ranks:
        rank.kill(), rank.join()
    return text

outcomes = [job(0, False), job(0, True)]
while outcomes[-1] != "met" and len(outcomes) < 20:
    outcomes.append(job(len(hosts) + len(outcomes), True))
print(json.dumps(outcomes))
"""


@pytest.mark.parametrize("hosts", ["aaaaa", wide("abab")])
def test_a_rank_raises_its_soft_limit_and_names_its_hard_one(master, hosts):
    command = [sys.executable, "-c", PROGRAM, str(master[1]), hosts]
    soft, *refused, enough = json.loads(subprocess.check_output(command, timeout=200))
    assert soft == enough == "met"
    assert len(refused) > 2  # two fail the first check, and the others run out half way
    for text in refused:
        assert text.startswith("Error: this process has too few descriptors")
        assert "ulimit -n" in text
