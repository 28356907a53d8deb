// A result retraces the contributions, and frees each slot on its way. It need not have their
// length: a reduce's result has no words, and neither have a broadcast's contributions.

control Result(inout metadata_t meta) {
    apply {
        place_t place;
        FindSlot.apply(meta, place);
        if (place.held) {
            results.count(0);
            if (place.state == SLOT_SUMMING) { stop_timer(place.slot); }
            slot_state.write(place.slot, SLOT_FREE);
            slot_children.read(meta.children, place.slot);
            Learn.apply(place.slot, meta.block.flags);
            meta.verdict = verdict_t.COPY;
        } else {
            unmatched_results.count(0);
            meta.verdict = verdict_t.DROP;
        }
    }
}

// No slot here remembers the children of a block that collided, so its leader lists them.
control Restoration(inout metadata_t meta) {
    apply {
        restorations.count(0);
        meta.block.kind = KIND_RESULT;
        meta.children = meta.block.ports;
        meta.block.ports = 0;
        if (meta.block.version == 2) { meta.block.uplink = NO_UPLINK; }  // it was the way here
        meta.verdict = verdict_t.COPY;
    }
}
