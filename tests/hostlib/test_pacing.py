"""Which congestion control the connections between hosts get."""

from pathlib import Path

import pytest

from wiresum._bootstrap import mesh, pacing
from wiresum._planning.layout import UNLIMITED

SYSTEMS = Path("/proc/sys/net/ipv4/tcp_congestion_control")


@pytest.mark.parametrize(
    ("path", "is_unpaced"), [((UNLIMITED, 0), True), ((10**9, 0), False), ((UNLIMITED, 8), False)]
)
def test_bbr_gives_way_only_on_fast_short_paths(on_ranks, monkeypatch, path, is_unpaced):
    system, seen, detach = SYSTEMS.read_bytes().strip(), [], mesh.Mesh.detach

    def look_and_detach(self):
        seen.extend(map(pacing._congestion_control, self._peers.values()))
        return detach(self)

    monkeypatch.setattr(mesh, "measure_path", lambda *_: path)
    monkeypatch.setattr(mesh, "absorb_trains", lambda *_: None)
    monkeypatch.setattr(mesh.Mesh, "detach", look_and_detach)
    assert on_ranks(2, lambda comm: comm.size, hosts="ab") == [2, 2]
    allowed = {b"cubic", b"reno"} if is_unpaced and system.startswith(b"bbr") else {system}
    assert len(seen) == 2
    assert set(seen) <= allowed
