// A probe walks the slot table, one slot a pass. It reports each live slot to the controller, and
// the last slot whatever it holds.

control Probe(inout probe_t probe, inout metadata_t meta) {
    apply {
        micros_t born;
        slot_t slot = (slot_t) probe.slot;
        if (probe.slot >= meta.settings.slots) { return; }

        slot_state.read(probe.state, slot);
        slot_born.read(born, slot);
        if (meta.now >= born + meta.settings.lifetime) { probe.state = SLOT_FREE; }
        if (probe.state != SLOT_FREE) {
            slot_job.read(probe.job, slot);
            slot_sequence.read(probe.sequence, slot);
            slot_leader.read(probe.leader, slot);
            slot_count.read(probe.count, slot);
            slot_children.read(probe.children, slot);
            // On BMv2, a slot can be taken while the probe is on its way round.
            if (meta.now > born) { probe.age = (bit<32>) (meta.now - born); }
            meta.verdict = verdict_t.REPLY;
        }
        if (probe.slot + 1 == meta.settings.slots) {
            probe.last = 1;
            meta.verdict = verdict_t.REPLY;
        } else {
            clone(CloneType.I2E, AGAIN_SESSION);
        }
        meta.port = CPU_PORT;
    }
}
