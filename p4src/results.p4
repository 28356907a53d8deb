// A result retraces the contributions, and frees each slot on its way. It need not have their
// length: a reduce's result has no words, and neither have a broadcast's contributions.

control Result(in block_t block, inout metadata_t meta) {
    apply {
        slot_t slot;
        bit<8> state;
        bool   held;
        FindSlot.apply(block, meta.settings.slots, slot, state, held);
        if (held) {
            results.count(0);
            if (state == SLOT_SUMMING) { stop_timer(slot); }
            slot_state.write(slot, SLOT_FREE);
            slot_children.read(meta.children, slot);
            meta.verdict = verdict_t.COPY;
        } else {
            unmatched_results.count(0);
            meta.verdict = verdict_t.DROP;
        }
    }
}

// No slot here remembers the children of a block that collided, so its leader lists them.
control Restoration(inout block_t block, inout metadata_t meta) {
    apply {
        restorations.count(0);
        block.kind = KIND_RESULT;
        meta.children = block.ports;
        block.ports = 0;
        meta.verdict = verdict_t.COPY;
    }
}
