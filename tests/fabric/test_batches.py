"""On fast links the kernel carries batches, and every count must still be that of a wire."""

import json

import pytest

from tests.commands import wiresum
from tests.wide import wide

SIZE = 4 << 20


@pytest.mark.parametrize(
    ("algorithm", "rate", "least"),
    [("network", "unshaped", 1362 / 1280), wide("ring", "400Mbit", 1.5 * 1514 / 1448)],
)
def test_frames_are_counted_one_by_one(tmp_path, algorithm, rate, least):
    fabric = f"--switch embedded --topology leaf-spine:leaves=2 --mtu 1500 --link-rate {rate}"
    line = f"bench allreduce {fabric} --algorithm {algorithm} -b {SIZE} -e {SIZE} -n 2 -w 0"
    wiresum(line, "--report", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    (row,) = report["results"]
    assert row["wrong"] == 0
    assert min(row["sent_ratio"], row["received_ratio"]) >= least
    assert all(each["bytes_sent"] >= 2 * least * SIZE for each in report["interfaces"])
    assert report["switches"][0]["ports"]["h0"]["packets_in"] >= 2 * least * SIZE / 1514
