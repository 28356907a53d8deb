// A packet on its way to the leader: allocate, combine, flush early, or step aside.

control Allocate(in headers_t hdr, in metadata_t meta, in place_t place) {
    apply {
        slot_t slot = place.slot;
        allocations.count(0);
        if (place.state != SLOT_FREE) { expirations.count(0); }
        if (place.state == SLOT_SUMMING) { stop_timer(slot); }
        if (slot != place.first) {
            slot_overflowing.write(place.first, meta.now + meta.settings.lifetime);
        }
        slot_job.write(slot, meta.block.job);
        slot_sequence.write(slot, meta.block.sequence);
        slot_shape.write(slot, SHAPE(meta.block));
        slot_born.write(slot, meta.now);
        slot_leader.write(slot, hdr.ipv4.destination);
        slot_udp_port.write(slot, hdr.flow.destination);
        slot_expected.write(slot, meta.block.expected);
        slot_uplink.write(slot, meta.block.uplink);
        slot_advice.write(slot, meta.block.ports);
        slot_learner.write(slot, meta.route.learner);
        start_timer(slot, meta.now + meta.settings.timeout);
    }
}

// In version 1, whether the slot has one of the packet's contributors.
control Overlaps(in headers_t hdr, in bit<8> masks, in slot_t slot, out bool overlaps) {
    apply {
        bit<64> mask;
        bit<64> shared = 0;
#define SHARE_MASK(i) \
        if (masks > i) { \
            slot_contributors.read(mask, MASK_AT(slot, i)); \
            shared = shared | (mask & hdr.contributors[i].bits); \
        }
        EACH_MASK(SHARE_MASK)
        overlaps = shared != 0;
    }
}

// Keeps the packet's sum in the slot. A sum that leaves at once needs no words kept.
control Store(in headers_t hdr, in block_t block, in slot_t slot, in bool with_words) {
    apply {
        if (block.version == 2) {
            slot_contributors.write(MASK_AT(slot, 0), block.contributors);
        } else {
#define STORE_MASK(i) \
            if (block.masks > i) { \
                slot_contributors.write(MASK_AT(slot, i), hdr.contributors[i].bits); \
            }
            EACH_MASK(STORE_MASK)
        }
        if (with_words) {
            slot_check.write(slot, block.check);
#define STORE_WORD(i) \
            if (block.words > i) { slot_words.write(WORD_AT(slot, i), hdr.payload[i].bits); }
            EACH_WORD(STORE_WORD)
        }
    }
}

// Contributions, bypasses and repairs. A later one of version 2 from the same port is a duplicate
// if it has the same check. One that slips through is caught at the leader.
control Rise(inout headers_t hdr, inout metadata_t meta, in port_t ingress_port) {
    place_t place;
    ports_t children = 0;
    bit<16> count = 0;
    bool    complete;

    @name(".Arrive.Contribution.note_child")
    action note_child() { slot_children.write(place.slot, children | meta.arrival); }

    @name(".Arrive.Contribution.bypass")
    action bypass() {
        collisions.count(0);
        meta.block.kind = KIND_BYPASS;
        meta.block.collided_here = true;
    }

    apply {
        bool traced_repair = meta.block.kind == KIND_REPAIR && meta.block.version == 2;
        if (meta.block.kind != KIND_CONTRIBUTION && meta.block.kind != KIND_BYPASS &&
                !traced_repair) { return; }
        if (meta.block.version == 1) { meta.route.learner = 0; }  // its results have no flags
        hdr.udp.checksum = 0;
        FindSlot.apply(meta, place);
        if (place.held) {
            slot_children.read(children, place.slot);
            slot_count.read(count, place.slot);
        }

        if (traced_repair) {
            if (place.held) { note_child(); } else { meta.block.flags = FLAG_UNTRACED; }
            return;
        }

        if (meta.block.kind == KIND_CONTRIBUTION) {
            bit<20> shape;
            bit<32> last_check_at = place.slot * MAX_PORTS + (bit<32>) ingress_port;
            slot_shape.read(shape, place.slot);
            if (place.held && shape == SHAPE(meta.block)) {
                bool repeated;
                if (meta.block.version == 2) {
                    bit<32> last_check;
                    slot_last_checks.read(last_check, last_check_at);
                    repeated = children & meta.arrival != 0 && last_check == hdr.v2.check;
                } else {
                    Overlaps.apply(hdr, meta.block.masks, place.slot, repeated);
                }
                if (repeated) {
                    duplicates.count(0);
                    meta.verdict = verdict_t.DROP;
                    return;
                }
            } else if (place.available) {
                Allocate.apply(hdr, meta, place);
            } else {
                bypass();
            }
            if (meta.block.kind == KIND_CONTRIBUTION) {
                note_child();
                slot_last_checks.write(last_check_at, (bit<32>) meta.block.check);
                count = count + meta.block.count;
                slot_count.write(place.slot, count);
                if (place.held && place.state == SLOT_FLUSHED) {
                    stragglers.count(0);
                    return;
                }
                if (place.held) { Combine.apply(hdr, meta.block, place.slot); }
                meta.block.count = count;
            }
        }

        IsComplete.apply(meta, hdr.flow.destination, place.first, count, complete);
        if (meta.block.kind != KIND_CONTRIBUTION) {
            // The bypass itself goes on, so a sum that it completes must leave with the next clock.
            if (complete && place.held && place.state == SLOT_SUMMING) { expire_timer(place.slot); }
            return;
        }
        Store.apply(hdr, meta.block, place.slot, !complete);
        if (complete) {
            early_flushes.count(0);
            slot_state.write(place.slot, SLOT_FLUSHED);
            stop_timer(place.slot);
        } else {
            slot_state.write(place.slot, SLOT_SUMMING);
            meta.verdict = verdict_t.DROP;
        }
    }
}
