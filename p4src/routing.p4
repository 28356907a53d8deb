// IPv4 routes, and the choice among ports that are equally short.

control Routes(in ipv4_t ipv4, inout metadata_t meta) {
    // `port` is the destination's default. It leads to the same spine from every leaf.
    action forward(port_t port, ports_t candidates, bit<8> width, bit<8> stage, bit<16> learner,
                   nanos_t delay, bit<16> hops) {
        meta.port = port;
        meta.candidates = candidates;
        meta.width = width;
        meta.route = { stage, learner, delay, hops };
        meta.verdict = verdict_t.ROUTE;
    }

    table routes {
        key = { ipv4.destination: lpm @name("destination"); }
        actions = { forward; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_ROUTES;
    }

    apply {
        if (ipv4.isValid() && ipv4.ttl > 1) { routes.apply(); }
    }
}

// Narrows meta.candidates to one port: by flow, by static tree, or by the leader's advice.
control Spread(in headers_t hdr, inout metadata_t meta, out bool adaptive) {
    bit<8> index = 0;

    @name(".Arrive.Spread.choose")
    action choose(port_t port) { meta.port = port; }

    @name(".Arrive.Spread.members")
    table members {
        key = {
            meta.candidates: exact @name("candidates");
            index:           exact @name("index");
        }
        actions = { choose; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_ROUTES;
    }

    apply {
        bool summed = meta.block.kind == KIND_CONTRIBUTION;
        adaptive = meta.block.version != 0 && meta.settings.trees == 0;
        if (adaptive) {
            // Leaves number their uplinks alike, so one leaf's advice holds on the others.
            if ((summed || meta.block.version == 2) && meta.settings.leaf == 1) {
                if (meta.candidates & PORT_SET(meta.block.uplink) != 0) {
                    meta.port = (port_t) meta.block.uplink;
                }
                if (meta.block.kind != KIND_RESTORATION &&
                        meta.candidates & meta.block.ports != 0) {
                    meta.busy_further_on = ~meta.block.ports;
                }
            }
            return;
        }
        if (summed && meta.settings.spread < SPREAD_ECMP) {
            bit<16> tree;
            hash(tree, HashAlgorithm.identity, 16w0, { meta.block.sequence }, meta.settings.trees);
            // In place of advice, hosts give their job's first tree.
            if (meta.block.version == 2) { tree = tree + (bit<16>) meta.block.uplink; }
            hash(index, HashAlgorithm.identity, 8w0, { tree }, meta.width);
        } else {
            bit<32> flow = 0;
            bit<32> source = hdr.ipv4.source;
            bit<32> salt = meta.settings.address;
            bit<32> mixed;
            if (summed) {
                // Contributions are summed only if they meet, so all switches of a tier hash alike.
                flow = meta.block.job[31:0];
                source = 0;
                salt = (bit<32>) meta.settings.leaf << 16;
            } else if (hdr.flow.isValid()) {
                flow = hdr.flow.source ++ hdr.flow.destination;
            }
            hash(mixed, HashAlgorithm.crc32, 32w0,
                 { source, hdr.ipv4.destination, hdr.ipv4.protocol, flow }, 33w1 << 32);
            if (meta.settings.spread >= SPREAD_SPRAY) { VaryWithinFlow.apply(meta, mixed); }
            // A CRC is linear: without this, flows that share a port here would at the next tier.
            mixed = (mixed ^ salt) * 0x9e3779b1;
            hash(index, HashAlgorithm.identity, 8w0, { mixed[31:16] }, meta.width);
        }
        members.apply();
    }
}

// Results will leave by the uplink that the contributions come down. So a leader's leaf chooses
// among its uplinks for each result too, and writes that into it as advice to the hosts.
control ChoosePort(in headers_t hdr, inout metadata_t meta) {
    apply {
        bool adaptive = false;
        bool advise = meta.verdict == verdict_t.COPY && meta.from_host &&
                      meta.host.live_uplinks != 0 && meta.settings.trees == 0;
        if (advise) {
            meta.port = meta.host.uplink;
            meta.candidates = meta.host.live_uplinks;
        } else if (meta.verdict == verdict_t.ROUTE && meta.width > 1) {
            Spread.apply(hdr, meta, adaptive);
        }
        if (advise || adaptive) { AvoidBusyPort.apply(meta); }
        if (advise) {
            meta.block.uplink = (bit<8>) meta.port;
            ports_t calm;
            CalmPorts.apply(meta, calm);
            meta.block.ports = calm;
        }
    }
}

// Carries out the verdict. A copy goes to every port, and egress drops those that are not wanted.
control Forward(inout ipv4_t ipv4, in metadata_t meta, inout standard_metadata_t std) {
    apply {
        if (meta.verdict == verdict_t.ROUTE) { ipv4.ttl = ipv4.ttl - 1; }
        if (meta.verdict == verdict_t.COPY) {
            std.mcast_grp = FLOOD_GROUP;
        } else if (meta.verdict != verdict_t.DROP) {
            std.egress_spec = meta.port;
        }
    }
}
