"""Faults that are struck and healed by hand, while a fabric runs."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from wiresum_controller.questions import ControllerError
from wiresum_topologies.units import require_one_of, within

from .. import LabError
from ..model.faults import KINDS, Fault, parse_fault
from ..model.options import BRIDGE, require_no_switch_in
from . import kernel
from .fabric import Fabric
from .injection import Injection

if TYPE_CHECKING:
    from .injector import Injector

Rows = list[dict[str, str]]


def _rows(injections: Iterable[Injection], state: Callable[[Injection], str]) -> Rows:
    return [{"fault": each.fault.text, "state": state(each)} for each in injections]


def _state(injection: Injection) -> str:
    if not injection.is_alive():
        return "over"
    return "in force" if injection.settled.is_set() else "to come"


class LiveFaults:
    def __init__(self, fabric: Fabric, injector: "Injector") -> None:
        self._fabric, self._injector = fabric, injector

    def current(self) -> list[Injection]:
        """Those in force and those to come, also from the fabric's options."""
        return [each for each in self._injector.injections if each.is_alive()]

    def in_force(self, kind: str | None = None) -> list[Injection]:
        struck = (each for each in self.current() if each.settled.is_set())
        return [each for each in struck if kind in (None, each.fault.kind)]

    def kills_of(self, *nodes: str) -> list[Injection]:
        return [each for each in self.in_force("kill") if each.fault.target in nodes]

    def rows(self) -> Rows:
        return _rows(self.current(), _state)

    def strike(self, spec: str) -> Rows:
        return _rows([self.inject(spec)], _state)

    def inject(self, spec: str) -> Injection:
        """Its times count from now. Without a later start, it has struck when this returns."""
        fault = self.parse(spec)
        self._prepare(fault)
        now = self._injector.elapsed()
        timed = dataclasses.replace(fault, start=now + fault.start, end=now + fault.end)
        injection = self._injector.inject(timed, self._fabric.events)
        if not fault.start:
            injection.settled.wait()
            if fault.kind == "restart":
                self._await_end([injection])
            elif self._kills_again(fault):
                self._injector.turn(fault.target, "kill", on=False)
        if injection.error:
            raise LabError(injection.error)
        return injection

    def heal(self, spec: str | None) -> Rows:
        """Returns when they are lifted, and whatever they had killed runs again."""
        current = self.current()
        matches = (lambda _: True) if spec is None else self._matcher(spec)
        chosen = [each for each in current if matches(each.fault)]
        if spec is not None and not chosen:
            texts = ", ".join(each.fault.text for each in current)
            hint = f"the faults are {texts}" if texts else "the fabric has none"
            raise LabError(f"{spec} matches no fault; {hint}")
        return self.lift(chosen)

    def lift(self, injections: list[Injection]) -> Rows:
        rows = _rows(injections, lambda each: "lifted" if each.settled.is_set() else "called off")
        for each in injections:
            each.heal(self._fabric.events)
        self._await_end(injections)
        if errors := [each.error for each in injections if each.error]:
            raise LabError("; ".join(errors))
        return rows

    def parse(self, spec: str) -> Fault:
        options = self._fabric.options
        return parse_fault(spec.strip(), options.topology, options.workers, options.reducers)

    def _kills_again(self, fault: Fault) -> bool:
        """The timeline takes the host for dead already, but programs may have started there."""
        on_workers = fault.kind == "kill" and fault.target in self._fabric.options.workers
        return on_workers and len(self.kills_of(fault.target)) > 1

    def _await_end(self, injections: list[Injection]) -> None:
        """A switch that has started again carries nothing until it has its program."""
        for each in injections:
            each.join()
        revived = {e.fault.target for e in injections if e.fault.kind in ("kill", "restart")}
        if revived & set(self._fabric.topology.switches):
            with contextlib.suppress(ControllerError):  # another fault keeps the controller dead
                self._fabric.await_all_switches()

    def _prepare(self, fault: Fault) -> None:
        """Does beforehand what is slow or may fail, so that a refused fault leaves no trace."""
        options = self._fabric.options
        if options.switch == BRIDGE:
            require_no_switch_in([fault], options.topology.hosts)
        if fault.kind == "rate":
            kernel.TBF.require()
        if fault.hops:
            self._fabric.detours.prepare(fault.hops)

    def _matcher(self, spec: str) -> Callable[[Fault], bool]:
        """For KIND[:TARGET[:VALUE]]. A fault on links matches if it strikes none but these."""
        what = spec.partition("@")[0]
        kind, target, value = (part.strip() for part in [*what.split(":", 2), "", ""][:3])
        with within(spec):
            require_one_of(KINDS, kind := kind.lower())
        wanted = self.parse(what).value if value else None

        def matches(fault: Fault) -> bool:
            if fault.kind != kind or wanted not in (None, fault.value):
                return False
            if target and fault.hops:
                return set(fault.hops) <= set(self.parse(f"down:{target}").hops)
            return target in ("", fault.target)

        return matches
