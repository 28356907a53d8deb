// Egress prunes the flood to a result's children, and addresses each packet to its next hop.

control Depart(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    nanos_t per_mib = 0;
    nanos_t capacity = 0;
    bit<32> host = 0;

    // `address` is zero where the neighbour is a switch.
    action link(bit<48> mac, bit<32> address, nanos_t nanos_per_mib, nanos_t queue_nanos) {
        hdr.ethernet.source = ROUTER_MAC;
        hdr.ethernet.destination = mac;
        host = address;
        per_mib = nanos_per_mib;
        capacity = queue_nanos;
    }

    table neighbours {
        key = { std.egress_port: exact @name("port"); }
        actions = { link; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_PORTS;
    }

    apply {
        if (std.instance_type == INSTANCE_CLONE && hdr.arp.isValid()) {
            hdr.ethernet.destination = (bit<48>) meta.asked_on;
        } else if (std.instance_type == INSTANCE_CLONE) {
            // A clock or a probe with more to do. The clock's padding is already stripped.
            if (hdr.clock.isValid()) { hdr.clock.padding = 0; }
            if (hdr.probe.isValid()) { hdr.probe.slot = hdr.probe.slot + 1; }
            meta.again = true;
            meta.now = std.egress_global_timestamp;
            recirculate_preserving_field_list(KEPT);
        } else if (hdr.beacon.isValid()) {
            // The report is for the controller alone.
            if (std.egress_port != CPU_PORT) {
                hdr.beacon.heard = 0;
                hdr.beacon.silence = 0;
                if (hdr.beacon.surveyor != 0) { hdr.beacon.left_by = (bit<16>) std.egress_port; }
            }
        } else if (meta.verdict == verdict_t.COPY &&
                   meta.children & PORT_SET(std.egress_port) == 0) {
            mark_to_drop(std);
        } else if (neighbours.apply().hit) {
            if (meta.verdict == verdict_t.COPY) {
                hdr.udp.checksum = 0;
                if (host != 0) { hdr.ipv4.destination = host; }
            }
            nanos_t bytes = (nanos_t) ETHERNET_BYTES;
            if (hdr.ipv4.isValid()) { bytes = bytes + (nanos_t) hdr.ipv4.length; }
            nanos_t backlog;
            Enqueue.apply(std.egress_port, (bytes * per_mib) >> 20, capacity,
                          std.egress_global_timestamp, backlog);
            if (host == 0) { BACKLOG(hdr.ethernet) = (bit<24>) (backlog >> 10); }
            sent.count((bit<32>) std.egress_port);
        }
    }
}
