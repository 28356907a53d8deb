// The first switch that a hello meets sends it back, filled with the host's placement.

control Hello(inout headers_t hdr, inout metadata_t meta, in port_t ingress_port) {
    apply {
        meta.block.kind = KIND_WELCOME;
        if (meta.block.version == 1) {
            hdr.v1.switch_id = meta.settings.id;
        } else {
            hdr.surroundings = {
                delay = meta.host.delay + meta.route.delay, hops = meta.route.hops + 1,
                queue = meta.host.queue, lateness = meta.settings.lateness, tree = meta.host.tree,
                share = meta.settings.share, one_leader = meta.settings.one_leader
            };
        }
        hdr.placement = {
            address = meta.settings.address, pod = meta.settings.pod, slots = meta.settings.slots,
            rate = meta.host.rate, timeout = (bit<32>) meta.settings.timeout,
            lifetime = (bit<32>) meta.settings.lifetime
        };
        // Field by field: given a whole header that swaps its own fields, p4c leaves it invalid.
        bit<16> host_port = hdr.flow.source;
        hdr.flow.source = hdr.flow.destination;
        hdr.flow.destination = host_port;
        hdr.udp.checksum = 0;
        hdr.ipv4.destination = hdr.ipv4.source;
        hdr.ipv4.source = meta.settings.address;
        meta.port = ingress_port;
        meta.verdict = verdict_t.REPLY;
    }
}
