// The first stage: it turns malformed packets away, and looks up what the controller has said of
// this switch and of the port that the packet came by.

control Admit(in headers_t hdr, inout metadata_t meta, in standard_metadata_t std,
              out bool admitted) {
    // A name that begins with a dot is the whole name in P4Info, by which clients know it.
    @name(".Arrive.configure")
    action configure(bit<16> id, bit<32> address, bit<16> pod, bit<1> leaf, bit<16> slots,
                     micros_t timeout, micros_t lifetime, nanos_t threshold, bit<8> trees,
                     bit<32> lateness, bit<8> spread, bit<16> share, bit<8> one_leader) {
        meta.settings = {
            id, address, pod, leaf, slots, timeout, lifetime, threshold, trees, lateness,
            spread, share, one_leader
        };
    }

    @name(".Arrive.settings")
    table settings {
        actions = { configure; NoAction; }
        default_action = NoAction();
    }

    @name(".Arrive.host")
    action host(bit<64> rate, port_t uplink, ports_t live_uplinks, nanos_t delay, bit<32> queue,
                bit<8> tree) {
        meta.from_host = true;
        meta.host = { rate, uplink, live_uplinks, delay, queue, tree };
    }

    @name(".Arrive.hosts")
    table hosts {
        key = { std.ingress_port: exact @name("port"); }
        actions = { host; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_PORTS;
    }

    apply {
        admitted = false;
        if (!meta.again) { meta.now = std.ingress_global_timestamp; }
        bool on_data_port =
            !meta.again && std.ingress_port != CLOCK_PORT && std.ingress_port != CPU_PORT;
        if (on_data_port) { received.count((bit<32>) std.ingress_port); }
        if (std.parser_error != error.NoError || std.checksum_error == 1 ||
                on_data_port != (hdr.ipv4.isValid() || hdr.arp.isValid())) {
            malformed.count(0);
            return;
        }
        settings.apply();
        admitted = meta.settings.slots != 0;  // zero until the controller has been here
        if (admitted && on_data_port) {
            meta.arrival = PORT_SET(std.ingress_port);
            ReadBlock.apply(hdr, meta.block);
            if (hosts.apply().miss && hdr.ipv4.isValid()) {
                note_peer_backlog(std.ingress_port, BACKLOG(hdr.ethernet), meta.now);
                note_traffic(meta.arrival);
            }
        }
    }
}
