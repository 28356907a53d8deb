from collections.abc import Sequence
from pathlib import Path

from wiresum._engine import Collective, Core, Outcome
from wiresum_softswitch._runtime import Pipeline

from ._cables import Impairment

class SimulatorError(Exception): ...

class Effect:
    touched: int

class Link:
    packets: int
    bytes: int
    drops: int
    def set_rate(self, rate: int, /) -> None: ...
    def apply(self, handle: int, effect: Effect, /) -> None: ...
    def lift(self, handle: int, /) -> None: ...
    def capture(self, path: Path, kept: int, slowdown: float, /) -> None: ...
    def write_capture(self) -> None: ...

class Node:
    def attach(self, port: int, link: Link, /) -> None: ...

class Nic(Node):
    def set_noise(self, *, chance: float, delay: int) -> None: ...

class Switch(Node):
    pipeline: Pipeline | None
    ticking: bool
    def packet_out(self, port: int, frame: bytes, /) -> list[bytes]: ...

class TransportSettings:
    def __init__(self, *, segment: int, window: int, least_timeout: int) -> None: ...

class UdpFlow:
    def received(self) -> int: ...

class TcpFlow:
    def received(self) -> int: ...

class Communicator:
    busy: int

class Rank:
    outcome: Outcome
    first_block: int
    ended: int
    def call(self, collective: Collective, /) -> None: ...
    def pause(self, paused: bool, /) -> None: ...
    def kill(self) -> None: ...

class Simulation:
    def __init__(self, library: Path, seed: int) -> None: ...
    def run(self, until: int, /) -> int: ...
    def close(self) -> None: ...
    def add_nic(self, address: int, /) -> Nic: ...
    def add_switch(self, *, clock_port: int, clock_frame: bytes, clock_period: int) -> Switch: ...
    def add_link(
        self,
        to: Node,
        *,
        port: int,
        rate: int,
        delay: int,
        buffer: int,
        jitter: int,
        ns3_devices: bool,
    ) -> Link: ...
    def add_effect(self, impairment: Impairment, *, chance: float, hold: int) -> Effect: ...
    def add_udp_flow(
        self,
        source: Nic,
        port: int,
        addresses: Sequence[int],
        *,
        rate: int,
        payload: int,
        burst: int,
    ) -> UdpFlow: ...
    def add_tcp_flow(
        self,
        source: Nic,
        port: int,
        addresses: Sequence[int],
        *,
        nics: Sequence[Nic],
        message: int,
        transport: TransportSettings,
    ) -> TcpFlow: ...
    def add_communicator(
        self, transport: TransportSettings, *, memory_rate: int, memory_delay: int
    ) -> Communicator: ...
    def add_rank(
        self,
        communicator: Communicator,
        core: Core,
        *,
        nic: Nic,
        host: int,
        udp_port: int,
        tcp_port: int,
        most_queued: int,
    ) -> Rank: ...
