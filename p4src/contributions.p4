// A contribution on its way to the leader: allocate, add, flush early, or step aside.

control Allocate(in headers_t hdr, in slot_t slot, in ports_t arrival, in micros_t now) {
    apply {
        allocations.count(0);
        slot_job.write(slot, hdr.block.job);
        slot_sequence.write(slot, hdr.block.sequence);
        slot_shape.write(slot, hdr.block.masks ++ hdr.block.words);
        slot_born.write(slot, now);
        slot_children.write(slot, arrival);
        slot_leader.write(slot, hdr.ipv4.destination);
        slot_udp_port.write(slot, hdr.flow.destination);
        slot_expected.write(slot, hdr.block.expected);
        slot_uplink.write(slot, hdr.block.uplink);
        slot_advice.write(slot, hdr.block.ports);
    }
}

control Overlaps(in headers_t hdr, in slot_t slot, out bool overlaps) {
    apply {
        bit<64> mask;
        bit<64> shared = 0;
#define SHARE_MASK(i) \
        if (hdr.block.masks > i) { \
            slot_contributors.read(mask, MASK_AT(slot, i)); \
            shared = shared | (mask & hdr.contributors[i].bits); \
        }
        EACH_MASK(SHARE_MASK)
        overlaps = shared != 0;
    }
}

// Adds what the slot holds to the packet. Hosts leave spare bits, so no carry crosses a lane.
control Add(inout headers_t hdr, in slot_t slot) {
    apply {
        bit<16> count;
        bit<64> check;
        bit<64> mask;
        word_t  word;
        additions.count(0);
        slot_count.read(count, slot);
        slot_check.read(check, slot);
        hdr.block.count = hdr.block.count + count;
        hdr.block.check = hdr.block.check + check;
#define ADD_MASK(i) \
        if (hdr.block.masks > i) { \
            slot_contributors.read(mask, MASK_AT(slot, i)); \
            hdr.contributors[i].bits = hdr.contributors[i].bits + mask; \
        }
        EACH_MASK(ADD_MASK)
#define ADD_WORD(i) \
        if (hdr.block.words > i) { \
            slot_words.read(word, WORD_AT(slot, i)); \
            hdr.payload[i].bits = hdr.payload[i].bits + word; \
        }
        EACH_WORD(ADD_WORD)
    }
}

// Keeps the packet's sum in the slot. A sum that leaves at once needs no words kept.
control Store(inout headers_t hdr, in slot_t slot, in bool with_words) {
    apply {
        slot_count.write(slot, hdr.block.count);
#define STORE_MASK(i) \
        if (hdr.block.masks > i) { \
            slot_contributors.write(MASK_AT(slot, i), hdr.contributors[i].bits); \
        }
        EACH_MASK(STORE_MASK)
        if (with_words) {
            slot_check.write(slot, hdr.block.check);
#define STORE_WORD(i) \
            if (hdr.block.words > i) { slot_words.write(WORD_AT(slot, i), hdr.payload[i].bits); }
            EACH_WORD(STORE_WORD)
        }
    }
}

control Contribution(inout headers_t hdr, inout metadata_t meta) {
    slot_t slot;
    bit<8> state;
    bool   held;

    @name(".Arrive.Contribution.note_child")
    action note_child() {
        ports_t children;
        slot_children.read(children, slot);
        slot_children.write(slot, children | meta.arrival);
    }

    @name(".Arrive.Contribution.bypass")
    action bypass() {
        collisions.count(0);
        hdr.block.kind = KIND_BYPASS;
        hdr.block.switch_id = meta.settings.id;
        hdr.block.ports = meta.arrival;
    }

    apply {
        micros_t born;
        bit<16>  shape;
        FindSlot.apply(hdr.block, meta.settings.slots, slot, state, held);
        slot_born.read(born, slot);
        slot_shape.read(shape, slot);
        hdr.udp.checksum = 0;

        if (held && shape == hdr.block.masks ++ hdr.block.words) {
            bool overlaps;
            Overlaps.apply(hdr, slot, overlaps);
            if (overlaps) {
                duplicates.count(0);
                meta.verdict = verdict_t.DROP;
                return;
            }
            note_child();
            if (state == SLOT_FLUSHED) {
                stragglers.count(0);
                return;
            }
            Add.apply(hdr, slot);
        } else if (state == SLOT_FREE || meta.now >= born + meta.settings.lifetime) {
            if (state != SLOT_FREE) { expirations.count(0); }
            if (state == SLOT_SUMMING) { stop_timer(slot); }
            Allocate.apply(hdr, slot, meta.arrival, meta.now);
            start_timer(slot);
        } else {
            bypass();
            return;
        }

        bit<16> expected = (bit<16>) (hdr.block.expected >> (8w64 - (meta.stage << 4)));
        bool waiting = hdr.block.count < expected;
        Store.apply(hdr, slot, waiting);
        if (waiting) {
            slot_state.write(slot, SLOT_SUMMING);
            meta.verdict = verdict_t.DROP;
        } else {
            early_flushes.count(0);
            slot_state.write(slot, SLOT_FLUSHED);
            stop_timer(slot);
        }
    }
}
