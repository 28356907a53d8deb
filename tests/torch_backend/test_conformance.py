"""A sample of torch's own suite. `make conformance` runs all of it."""

import pytest

pytest.importorskip("torch", reason="torch is not installed")
pytest.importorskip("expecttest", reason="expecttest, which torch's suite needs, is not installed")

from tests.torch_backend.ranks import run_module

SAMPLE = [
    "test_DistributedDataParallelCPU",
    "test_all_gather_coalesced_simple",
    "test_all_gather_object_subgroup",
    "test_reduce_full_group_max",
    "test_send_recv_any_source",
]


def conformance(*arguments, status):
    return run_module("tests.torch_backend.conformance", *arguments, status=status)


def test_a_sample_passes():
    assert f"{len(SAMPLE)} passed, 0 skipped, 0 failed" in conformance(*SAMPLE, status=0)


@pytest.mark.wide
def test_one_wrong_element_or_one_crashed_rank_fails():
    wrong = ["--backend=wrong", "--plugin=tests.torch_backend.wrong_backend"]
    tests = ["test_broadcast", "test_scatter", "test_gather"]
    output = conformance(*wrong, *tests, status=1)
    assert "passed test_gather" in output
    assert "1 passed, 0 skipped, 2 failed" in output
    assert "Process 1 exited with error code 10" in output
    assert "Expected 0 but got -9" in output
