// wiresum's switch: it sums blocks on their way to their leader, and copies the result back down
// the tree that they took. docs/protocol.md has the table that Arrive follows.

#include <core.p4>
#include <v1model.p4>

#include "limits.p4"
#include "headers.p4"
#include "metadata.p4"
#include "counters.p4"
#include "parser.p4"
#include "checksum.p4"
#include "slots.p4"
#include "timers.p4"
#include "contributions.p4"
#include "clock.p4"
#include "results.p4"
#include "hello.p4"
#include "probes.p4"
#include "beacons.p4"
#include "uplinks.p4"
#include "routing.p4"
#include "egress.p4"

control Arrive(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    bit<64> host_rate = 0;
    port_t  host_uplink = 0;
    ports_t uplinks = 0;

    action configure(bit<16> id, bit<32> address, bit<16> pod, bit<1> leaf, bit<16> slots,
                     micros_t timeout, micros_t lifetime, nanos_t threshold, bit<8> trees) {
        meta.settings = { id, address, pod, leaf, slots, timeout, lifetime, threshold, trees };
    }

    table settings {
        actions = { configure; NoAction; }
        default_action = NoAction();
    }

    action host(bit<64> rate, port_t uplink, ports_t live_uplinks) {
        meta.from_host = true;
        host_rate = rate;
        host_uplink = uplink;
        uplinks = live_uplinks;
    }

    table hosts {
        key = { std.ingress_port: exact @name("port"); }
        actions = { host; @defaultonly NoAction; }
        const default_action = NoAction();
        size = MAX_PORTS;
    }

    apply {
        if (!meta.again) { meta.now = std.ingress_global_timestamp; }
        bool on_data_port =
            !meta.again && std.ingress_port != CLOCK_PORT && std.ingress_port != CPU_PORT;
        bool adaptive = false;

        mark_to_drop(std);
        if (hdr.beacon.isValid()) {
            Beacon.apply(hdr.beacon, std);
            return;
        }
        if (on_data_port) { received.count((bit<32>) std.ingress_port); }
        if (std.parser_error != error.NoError || std.checksum_error == 1 ||
                on_data_port != hdr.ipv4.isValid()) {
            malformed.count(0);
            return;
        }
        settings.apply();
        if (meta.settings.slots == 0) { return; }  // the controller has not been here yet
        if (on_data_port) {
            meta.arrival = PORT_SET(std.ingress_port);
            if (hosts.apply().miss) {
                note_peer_backlog(std.ingress_port, BACKLOG(hdr.ethernet), meta.now);
            }
        }

        if (hdr.clock.isValid()) { Clock.apply(hdr, meta); }
        if (hdr.ipv4.isValid()) { Routes.apply(hdr.ipv4, meta); }

        bit<8> kind = 0;
        if (on_data_port && hdr.block.isValid()) { kind = hdr.block.kind; }
        if (hdr.probe.isValid()) {
            Probe.apply(hdr.probe, meta);
        } else if (kind == KIND_RESULT) {
            Result.apply(hdr.block, meta);
        } else if (kind == KIND_RESTORATION && hdr.ipv4.destination == meta.settings.address) {
            Restoration.apply(hdr.block, meta);
        } else if (kind == KIND_HELLO && meta.from_host) {
            Hello.apply(hdr, meta, std.ingress_port, host_rate);
        } else if (hdr.ipv4.isValid() && meta.verdict != verdict_t.ROUTE) {
            unroutable.count(0);
        } else if (kind == KIND_CONTRIBUTION) {
            Contribution.apply(hdr, meta);
        }

        // Results will leave by the up-link that the contributions come down, so a leader's
        // leaf advises the hosts, on each result, which one to take.
        bool advise = meta.verdict == verdict_t.COPY && meta.from_host && uplinks != 0 &&
                      meta.settings.trees == 0;
        if (advise) {
            meta.port = host_uplink;
            meta.candidates = uplinks;
        } else if (meta.verdict == verdict_t.ROUTE && meta.width > 1) {
            Spread.apply(hdr, meta, adaptive);
        }
        if (advise || adaptive) { AvoidBusyPort.apply(meta); }
        if (advise) {
            hdr.block.uplink = (bit<8>) meta.port;
            CalmPorts.apply(meta, hdr.block.ports);
        }

        if (meta.verdict == verdict_t.ROUTE) { hdr.ipv4.ttl = hdr.ipv4.ttl - 1; }
        if (meta.verdict == verdict_t.COPY) {
            std.mcast_grp = FLOOD_GROUP;
        } else if (meta.verdict != verdict_t.DROP) {
            std.egress_spec = meta.port;
        }
    }
}

V1Switch(Parse(), VerifyIpv4(), Arrive(), Depart(), UpdateIpv4(), Deparse()) main;
