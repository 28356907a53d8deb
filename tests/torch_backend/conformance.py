"""Runs torch's own distributed test suite on a backend: python -m tests.torch_backend.conformance

The suite ships in torch's wheel. It leaves two things to whoever runs it: saying what the backend
can do, and starting the ranks. Without ranks, every one of its tests passes.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import sys
import tempfile
import unittest
import warnings
from collections import Counter
from typing import NamedTuple

# Before torch reads them. One thread, so that this process is safe to fork.
os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", GLOO_SOCKET_IFNAME="lo")
os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports each start and stop

import torch._dynamo  # noqa: F401 (or each rank that makes an optimizer would load it)
from torch.testing._internal.common_distributed import DistTestCases, logger

import wiresum.torch  # noqa: F401

SUITE = "torch.testing._internal.distributed.distributed_test"
# A test that skips for its number of ranks is tried with the next.
WORLD_SIZES = (3, 4, 8)


class Verdict(NamedTuple):
    outcome: str  # passed, skipped or failed
    detail: str = ""


def load_suite(backend, ranks):
    """The suite's decorators read the environment as it is imported, so each size imports anew."""
    os.environ.update(BACKEND=backend, WORLD_SIZE=str(ranks))
    for feature in DistTestCases.backend_feature.values():
        feature.add(backend)
    sys.modules.pop(SUITE, None)
    suite = importlib.import_module(SUITE)

    class Conformance(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            # Forked ranks have torch loaded already, which saves seconds in each test.
            self._start_processes(multiprocessing.get_context("fork").Process)

        def _check_return_codes(self, *arguments):
            super()._check_return_codes(*arguments)
            # torch would overlook a crash of any rank but the first.
            self.assertEqual([process.exitcode for process in self.processes], [0] * ranks)

    Conformance.setUpClass()
    return Conformance


def judge(test):
    result = unittest.TestResult()
    test.run(result)
    if problems := result.errors + result.failures:
        return Verdict("failed", problems[0][1])
    return Verdict("skipped", result.skipped[0][1]) if result.skipped else Verdict("passed")


def run(backend, names):
    verdicts = {}
    for ranks in WORLD_SIZES:
        suite = load_suite(backend, ranks)
        names = names or unittest.defaultTestLoader.getTestCaseNames(suite)
        for name in names:
            verdicts[name] = judge(suite(name))
            if verdicts[name].outcome != "skipped":
                print(f"{verdicts[name].outcome} {name} on {ranks} ranks", flush=True)
        names = [name for name in names if wants_other_ranks(verdicts[name])]
        if not names:
            break
    return verdicts


def wants_other_ranks(verdict):
    return verdict.outcome == "skipped" and re.search("world.?size", verdict.detail, re.IGNORECASE)


def report(verdicts):
    for name, (outcome, detail) in verdicts.items():
        if outcome == "failed":
            print(f"\n--- {name}\n{detail}")
    reasons = Counter(detail for outcome, detail in verdicts.values() if outcome == "skipped")
    if reasons:
        print("\nSkipped by the suite itself:")
    for reason, count in reasons.most_common():
        print(f"{count:5}  {reason}")
    counts = Counter(outcome for outcome, _ in verdicts.values())
    print(f"\n{counts['passed']} passed, {counts['skipped']} skipped, {counts['failed']} failed")
    return counts["passed"] > 0 and counts["failed"] == 0


def main():
    parser = argparse.ArgumentParser(description="Runs torch's distributed tests on a backend.")
    parser.add_argument("tests", nargs="*", help="such as test_broadcast; by default, all")
    parser.add_argument("--backend", default="wiresum")
    parser.add_argument("--plugin", help="a module that registers the backend")
    arguments = parser.parse_args()
    logger.setLevel("WARNING")  # or it announces every process
    warnings.simplefilter("ignore", FutureWarning)  # the suite tests deprecated calls too
    if arguments.plugin:
        importlib.import_module(arguments.plugin)
    with tempfile.TemporaryDirectory() as tempfile.tempdir:  # the suite leaves files behind
        verdicts = run(arguments.backend, arguments.tests)
    sys.exit(0 if report(verdicts) else 1)


if __name__ == "__main__":
    main()
