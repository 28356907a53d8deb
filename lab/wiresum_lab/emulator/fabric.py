"""A running fabric: the emulated network, its switches, their clock and their controller."""

import functools
import os
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wiresum._bootstrap.descriptors import socket_buffer
from wiresum._planning import plugins
from wiresum_controller.events import EventLog
from wiresum_controller.inventory import to_toml
from wiresum_controller.program import CLOCK_PORT
from wiresum_controller.questions import ask
from wiresum_topologies.graph import Hop, Link
from wiresum_topologies.units import within

from .. import LabError
from .._cables import Cables, Impairment
from ..files import write_file
from ..model import captures
from ..model.faults import CONTROLLER
from ..model.options import BRIDGE, FabricOptions
from ..terminal import say
from . import kernel, network, own_nic, sandbox
from .clocks import OwnClocks
from .counts import interface_counts
from .detours import Detours
from .limits import allow_open_files
from .losses import Losses, Lost
from .switches import TARGETS, start_switch

_MASTER_PORT, _JOIN_PORT, _REDUCER_PORT = 29500, 29600, 7000
_CAPTURE, _CLOCK = "the capture", "the clock"
_RECOVERY = 60.0  # seconds


_say_once = functools.cache(say)


def _environment() -> dict[str, str]:
    """For a service. NumPy's threads would spin as it loads."""
    return {**os.environ, "OPENBLAS_NUM_THREADS": "1"}


class Fabric:
    """Making one enters the sandbox, and the fabric lasts until the process ends."""

    def __init__(
        self, options: FabricOptions, interactive: bool = False, splice_all: bool = False
    ) -> None:
        """With `splice_all` every link has a cable from the start, as those that faults name do."""
        self.options = options
        self.topology = topology = options.topology
        self._bridged = options.switch == BRIDGE
        self._patched = not self._bridged and TARGETS[options.switch].needs_patch_cables
        self._may_corrupt = splice_all or any(fault.kind == "corrupt" for fault in options.faults)
        if options.pcap is not None:
            with within("--pcap"):
                captures.require_unused(options.pcap)
        struck = {frozenset(hop) for fault in options.faults for hop in fault.hops}
        self.spliced = spliced = [
            link
            for link in topology.links
            if splice_all or link.delay or frozenset(link[:2]) in struck
        ]
        self.offloaded = self._links_to_offload(spliced)
        # A clock whose packets come by a cable can be stopped on any kernel.
        stops = splice_all or any(fault.kind == "stop-clock" for fault in options.faults)
        inside = not (self._bridged or stops) and TARGETS[options.switch].has_clock
        self._period = options.policy.timing(topology).tick
        self.own_clocks = OwnClocks(self._period) if inside else None
        ports = sum(len(topology.ports[switch]) for switch in topology.switches)
        allow_open_files(options, cables=len(spliced) + ports * self._patched)
        self.home = sandbox.enter(interactive)
        kernel.VETH.require()
        slowed = splice_all or any(fault.kind == "rate" for fault in options.faults)
        if slowed or any(link.rate for link in topology.links):
            kernel.TBF.require()
        # In memory, so that a disk that fills cannot stop the controller. It inherits the file.
        self._events_file = os.memfd_create("events")
        self.events = EventLog(Path(f"/proc/self/fd/{self._events_file}"))
        say(f"starting {self.home.name}: {options.describe()}")
        sandbox.name_hosts(self.home, {host: topology.address[host] for host in topology.hosts})

        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._killed: set[str] = set()  # by faults
        self._in_past_queues: dict[Hop, tuple[int, int]] = {}  # packets and bytes
        if self._bridged:
            kernel.BRIDGE.require()
            self._build_network(spliced)
            network.add_bridge(self.net, topology, options.mtu)
            self.home.bridge_mark.touch()
        else:
            self._build_with_switches(spliced)
        self._start_reducers(options.reducers)
        if options.pcap is not None:
            captures.prepare(options.pcap, topology)
            self._start_service(_CAPTURE, "wiresum_lab.emulator.capture", str(options.pcap))
            self._await_service(_CAPTURE)

    def environment(self, rank: int, job: int = 0) -> dict[str, str]:
        """What torchrun would set, and the rank's NIC."""
        hosts = self.options.rank_hosts
        group_rank, local_rank = divmod(rank, self.options.ranks_per_host)
        nic = self.options.nic_of(hosts[rank], local_rank)
        interface = self.topology.interface(nic, self.topology.leaf_of(nic))
        variables = {
            "RANK": str(rank),
            "WORLD_SIZE": str(len(hosts)),
            "LOCAL_RANK": str(local_rank),
            "LOCAL_WORLD_SIZE": str(self.options.ranks_per_host),
            "GROUP_RANK": str(group_rank),
            "GROUP_WORLD_SIZE": str(len(self.options.workers)),
            "ROLE_NAME": "default",
            "ROLE_RANK": str(rank),
            "ROLE_WORLD_SIZE": str(len(hosts)),
            "MASTER_ADDR": self.topology.address[hosts[0]],
            "MASTER_PORT": str(_MASTER_PORT + job),
            # By the run's id, libraries know that the ranks have been started, and start no more.
            "TORCHELASTIC_RUN_ID": f"{self.home.name}-{job}",
            "TORCHELASTIC_RESTART_COUNT": "0",
            "TORCHELASTIC_MAX_RESTARTS": "0",
            "TORCHELASTIC_USE_AGENT_STORE": "False",  # rank 0 listens, since there is no agent
            "GLOO_SOCKET_IFNAME": interface,
            "WIRESUM_SOCKET_IFNAME": interface,
            "WIRESUM_HOSTS": ",".join(hosts),
            # Not at MASTER_PORT, which torch's store may hold for as long as the job runs.
            "WIRESUM_JOIN": ",".join(
                f"{self.topology.address[host]}:{_JOIN_PORT + job}" for host in self.options.workers
            ),
        }
        # Any that the user's own environment names are out of reach in here.
        variables["WIRESUM_REDUCERS"] = ",".join(map(self._endpoint_of, self.options.reducers))
        variables["WIRESUM_TENANT"] = str(job)
        if self.options.algorithms:
            files = [os.environ.get(plugins.VARIABLE), str(self.options.algorithms)]
            variables[plugins.VARIABLE] = os.pathsep.join(filter(None, files))
        if self._may_corrupt:
            variables["WIRESUM_SIGN_TCP"] = os.environ.get("WIRESUM_SIGN_TCP", "1")
        if nic != hosts[rank]:
            variables |= own_nic.environment(self.topology.address[nic], self.home.path)
        return variables

    def host_environment(self, node: str) -> dict[str, str]:
        """That of the node's first rank, if it has one."""
        hosts = self.options.rank_hosts
        return self.environment(hosts.index(node)) if node in hosts else {}

    def counters(self) -> list[dict[str, Any]]:
        """Of the switches that are alive. For the end of a run: it revives a killed controller."""
        if self._bridged:
            return []
        if CONTROLLER in self._killed:
            self.revive(CONTROLLER)
        self.await_all_switches()
        return ask(self.home.control_socket, "counters")

    def await_all_switches(self) -> None:
        """Until the controller has every switch that no fault keeps dead."""
        deadline = time.monotonic() + _RECOVERY
        while True:
            self._require_alive()
            rows = ask(self.home.control_socket, "switches")
            wrong = [
                r["switch"] for r in rows if (r["state"] == "up") == (r["switch"] in self._killed)
            ]
            if not wrong:
                return
            if time.monotonic() > deadline:
                raise LabError(f"the controller has lost track of {', '.join(wrong)}")
            time.sleep(0.05)

    def traffic(self) -> dict[Hop, tuple[int, int]]:
        """The packets and bytes so far in each direction of each link, as the kernel counts."""
        counts = interface_counts()
        traffic = {}
        for switch in self.topology.switches:
            for peer in self.topology.ports[switch]:
                if (interface := self.topology.interface(switch, peer)) not in counts:
                    raise LabError(f"someone has deleted the link {switch}-{peer}")
                sent, received = counts[interface]
                end, _ = self.topology.hop(switch, peer)
                traffic[end, peer] = sent
                traffic.setdefault((peer, end), received)
        # An interface counts a batch as one packet, but its queue counts every frame.
        queues = functools.cache(network.queues)
        for link in self.offloaded:
            for hop in link.hops:
                host = network.node_of(self.net, self.topology, hop[0])
                queue = queues(host)[self.topology.interface(*hop)]
                traffic[hop] = self._sent(hop, queue)
        return traffic

    def losses(self) -> dict[Hop, Lost]:
        """The frames so far that found no room, in each direction of each link."""
        for switch in self.topology.switches:
            self._collect_overruns(switch)
        return self._losses.count()

    def shape(self, node: str, neighbour: str, rate: int) -> None:
        interface = self.topology.interface(node, neighbour)
        host = network.node_of(self.net, self.topology, node)
        old = network.queues(host)[interface]
        if (old["kind"] == "tbf") != bool(rate):  # a queue of another kind counts from zero
            self._losses.collect_from_queue(interface, old)
            self._in_past_queues[node, neighbour] = self._sent((node, neighbour), old)
        queue = self.topology.queue(node, neighbour)
        command = network.shaping(interface, rate, self.options.mtu, queue)
        if not rate and self.topology.link(node, neighbour) in self.offloaded:
            command = network.counting(interface)
        network.shell([command], host)

    def pid(self, name: str) -> int | None:
        """Of a switch, a reducer or the controller, unless a fault keeps it dead."""
        process = self._processes.get(name)
        return process.pid if process else None

    def kill(self, name: str) -> None:
        """A switch, a reducer, or the controller."""
        if name in self.topology.switches:
            self._collect_overruns(name)
        self._killed.add(name)
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def revive(self, name: str) -> None:
        """Returns when it runs again."""
        self._killed.remove(name)
        if name == CONTROLLER:
            self._start_controller()
            self._await_service(CONTROLLER)
        elif name in self.options.reducers:
            self._start_reducers([name])
        else:
            self._start_switch(name)
            self._await_switch(name)
            if self.own_clocks:
                self.own_clocks.restarted(name, self._processes[name].pid)

    def signal(self, name: str, number: int) -> None:
        if process := self._processes.get(name):
            process.send_signal(number)

    def stop_capture(self) -> int:
        """Returns a status: 1 if the captures could not be written."""
        if (process := self._processes.pop(_CAPTURE, None)) is None:
            return 0
        process.terminate()
        if remark := process.communicate()[0].decode(errors="replace").strip():
            say(remark)
        elif process.returncode != 0:
            say(f"the captures are cut short: their process ended with status {process.returncode}")
        return int(process.returncode != 0)

    def _sent(self, hop: Hop, queue: dict[str, Any]) -> tuple[int, int]:
        packets, size = self._in_past_queues.get(hop, (0, 0))
        return packets + queue["packets"], size + queue["bytes"]

    def _links_to_offload(self, spliced: list[Link]) -> list[Link]:
        options = self.options
        links = [link for link in self.topology.links if link not in spliced]
        if self._bridged:
            return links
        if options.pcap or not TARGETS[options.switch].takes_batches:
            return []
        return [link for link in links if network.passes_batches(link.rate, options.mtu)]

    def _collect_overruns(self, switch: str) -> None:
        try:
            if process := self._processes.get(switch):
                self._losses.collect_from_switch(process.pid)
        except OSError as error:
            _say_once(f"drops leave out the frames that switches had no time to read: {error}")

    def _require_alive(self) -> None:
        for name, process in list(self._processes.items()):
            if process.poll() is not None and name not in self._killed:
                log = self.home.log(name).read_text(errors="replace").strip()[-2000:]
                if shutil.disk_usage(self.home.path).free == 0:
                    log = f"{self.home.path}: No space left on device. {log}".strip()
                raise LabError(f"{name} ended with status {process.returncode}: {log}")

    def _build_with_switches(self, spliced: list[Link]) -> None:
        topology = self.topology
        # These two load while the network is built. Both wait for what is not there yet.
        if not self.own_clocks:
            generators = (f"{topology.stem(switch)}-gen" for switch in topology.switches)
            self._start_service(_CLOCK, "wiresum_softswitch.clock", str(self._period), *generators)
        self._start_controller()
        self._build_network(spliced)
        if not self.own_clocks:
            self._await_service(_CLOCK)
            for switch in topology.switches:
                stem = topology.stem(switch)
                network.add_cable(f"{stem}-clk", f"{stem}-gen")
        for switch in topology.switches:
            self._start_switch(switch)
        self._await_service(CONTROLLER)
        for switch in topology.switches:
            self._await_switch(switch)

    def _build_network(self, spliced: list[Link]) -> None:
        topology = self.topology
        self.net = network.build(topology, self.options.mtu, spliced)
        network.offload(self.net, topology, self.offloaded)
        ends = [
            (network.cable_end(topology, a, b), network.cable_end(topology, b, a))
            for a, b, *_ in spliced
        ]
        self.cables = Cables(ends, socket_buffer(), self.options.seed)
        for link, pair in zip(spliced, ends, strict=True):
            if link.delay:
                self.cables.apply(Impairment.DELAY, 1, link.delay, pair)
        patches = network.add_patches(topology, self.options.mtu) if self._patched else []
        self._losses = Losses(
            topology, self.net, [self.cables, Cables(patches, socket_buffer(), self.options.seed)]
        )
        self.detours = Detours(self.options, self.net, self._losses, self.cables, spliced)

    def _port_of(self, switch: str, peer: str) -> str:
        """The interface that the switch's process opens."""
        if self._patched:
            return network.patch_ends(self.topology, switch, peer)[0]
        return self.topology.interface(switch, peer)

    def _start_switch(self, switch: str) -> None:
        peers = self.topology.ports[switch]
        interfaces = {port: self._port_of(switch, peer) for port, peer in enumerate(peers)}
        target, flags = self.options.switch, []
        if self.own_clocks:
            flags += ["--clock-period", str(self._period)]
        else:
            interfaces[CLOCK_PORT] = f"{self.topology.stem(switch)}-clk"
        if TARGETS[target].takes_batches and not self.offloaded:
            flags += ["--no-batches"]
        self.home.switch_socket(switch).unlink(missing_ok=True)
        self._processes[switch] = start_switch(target, switch, interfaces, self.home, *flags)

    def _await_switch(self, switch: str) -> None:
        """It opens its ports before it listens."""
        process = self._processes.get(switch)
        while process and process.poll() is None and not self.home.switch_socket(switch).exists():
            time.sleep(0.01)

    def _start_controller(self) -> None:
        addresses = {switch: self.home.endpoint(switch) for switch in self.topology.switches}
        path = self.home.path / "inventory.toml"
        write_file(
            path, to_toml(self.topology, self.options.policy, addresses, self.options.program)
        )
        self._start_service(
            CONTROLLER, "wiresum_controller", str(path), f"--events={self.events.path}"
        )

    def _start_reducers(self, names: Sequence[str]) -> None:
        """Returns when all listen."""
        for name in names:
            self.home.log(name).unlink(missing_ok=True)
            rate = self.topology.rate(name, self.topology.leaf_of(name))
            flags = ["--listen", self._endpoint_of(name), *[f"--rate={rate}bit"] * bool(rate)]
            command = [sys.executable, "-P", "-m", "wiresum_reducer", *flags]
            entering = ["mnexec", "-a", str(self.net[name].pid)]
            self._processes[name] = self.home.start(name, entering + command, env=_environment())
        for name in names:
            while b"listening" not in self.home.log(name).read_bytes():
                self._require_alive()
                time.sleep(0.01)

    def _endpoint_of(self, reducer: str) -> str:
        return f"{self.topology.address[reducer]}:{_REDUCER_PORT}"

    def _start_service(self, name: str, module: str, *arguments: str) -> None:
        self._processes[name] = self.home.start(
            name,
            [sys.executable, "-P", "-m", module, *arguments],
            stdout=subprocess.PIPE,
            pass_fds=[self._events_file],
            env=_environment(),
        )

    def _await_service(self, name: str) -> None:
        """Until it has printed its first line."""
        process = self._processes[name]
        assert process.stdout is not None
        poller = select.poll()  # select() refuses descriptors from 1,024 on
        poller.register(process.stdout, select.POLLIN)
        while not poller.poll(100):
            self._require_alive()
        if not process.stdout.readline():
            process.wait()
            self._require_alive()
