// A clock packet turns into the partial sum of the oldest slot, if that has waited long enough.

register<micros_t>(1) last_tick;

control Flush(inout headers_t hdr, inout block_t block, in slot_t slot, in bit<32> address) {
    apply {
        bit<20> shape;
        bit<16> header_bytes;
        timeout_flushes.count(0);
        slot_state.write(slot, SLOT_FLUSHED);
        stop_timer(slot);

        slot_shape.read(shape, slot);
        block.version = shape[19:18];
        block.operation = shape[17:16];
        block.masks = shape[15:8];
        block.words = shape[7:0];
        block.kind = KIND_CONTRIBUTION;
        slot_uplink.read(block.uplink, slot);
        slot_advice.read(block.ports, slot);
        slot_job.read(block.job, slot);
        slot_sequence.read(block.sequence, slot);
        slot_check.read(block.check, slot);
        slot_count.read(block.count, slot);
        slot_expected.read(block.expected, slot);
        BeginBlock.apply(hdr, block, header_bytes);
        if (block.version == 2) {
            slot_contributors.read(block.contributors, MASK_AT(slot, 0));
        } else {
#define LOAD_MASK(i) \
            if (block.masks > i) { \
                hdr.contributors[i].setValid(); \
                slot_contributors.read(hdr.contributors[i].bits, MASK_AT(slot, i)); \
            }
            EACH_MASK(LOAD_MASK)
        }
#define LOAD_WORD(i) \
        if (block.words > i) { \
            hdr.payload[i].setValid(); \
            slot_words.read(hdr.payload[i].bits, WORD_AT(slot, i)); \
        }
        EACH_WORD(LOAD_WORD)

        bit<16> udp_port;
        bit<32> leader;
        slot_udp_port.read(udp_port, slot);
        slot_leader.read(leader, slot);
        hdr.flow = { source = udp_port, destination = udp_port };
        hdr.udp = { length = UDP_LENGTH(header_bytes, block.words), checksum = 0 };
        hdr.ipv4 = {
            version = 4, header_length = 5, service = 0, length = IPV4_BYTES + hdr.udp.length,
            identification = 0, flags = 0, fragment = 0, ttl = INITIAL_TTL,
            protocol = PROTOCOL_UDP, checksum = 0, source = address, destination = leader
        };
        hdr.ethernet.ethertype = ETHERTYPE_IPV4;
        hdr.clock.setInvalid();
    }
}

control Clock(inout headers_t hdr, inout metadata_t meta, in port_t ingress_port) {
    apply {
        slot_t slot;
        bool   expired;
        if (!hdr.clock.isValid()) { return; }
        if (!meta.again) {
            ticks.count(0);
            // The controller stands in for a silent clock, and must go on seeing that it is silent.
            if (ingress_port == CLOCK_PORT) { last_tick.write(0, meta.now); }
        }
        OldestTimer.apply(meta.now, slot, expired);
        if (expired) {
            Flush.apply(hdr, meta.block, slot, meta.settings.address);
            OldestTimer.apply(meta.now, slot, expired);
            if (expired) { clone(CloneType.I2E, AGAIN_SESSION); }
        }
    }
}
