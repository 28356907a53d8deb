"""The real P4 program on the embedded switch, without sockets."""

import functools
from unittest import mock

from wiresum_controller import program
from wiresum_softswitch.compiler.layout import Layout
from wiresum_softswitch.compiler.native import library_for
from wiresum_softswitch.p4runtime.switch import Switch


@functools.cache
def compiled():
    spec = program.SHIPPED.spec
    return spec, library_for(spec), Layout(spec)


class EmbeddedSwitch:
    def __init__(self, topology, switch, entries):
        spec, library, layout = compiled()
        # The tests make thousands of switches, and to lay the program out is most of each's cost.
        with mock.patch("wiresum_softswitch.p4runtime.switch.Layout", return_value=layout):
            self._switch = Switch(spec, program.SHIPPED.p4info, library)
        self.write(program.installation(topology, switch, entries))
        self.process = self._switch.pipeline.process

    def write(self, updates):
        assert not any(self._switch.write(updates))

    def counters(self):
        """Each counter's total."""
        return {
            spec["name"]: sum(cell[0] for cell in self._switch.pipeline.read_counter(spec["id"]))
            for spec in compiled()[0]["counter_arrays"]
        }
