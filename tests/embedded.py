"""The real P4 program on the embedded switch, without sockets."""

import functools
import json

from wiresum_controller import program
from wiresum_softswitch.native import library_for
from wiresum_softswitch.switch import Switch


@functools.cache
def compiled():
    spec = json.loads(program.BMV2_JSON.read_text())
    return spec, library_for(spec)


class EmbeddedSwitch:
    def __init__(self, topology, switch, entries):
        spec, library = compiled()
        self._switch = Switch(spec, program.p4info(), library)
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
