// wiresum's switch: it sums blocks on their way to their leader, and copies the result back down
// the tree that they took. Ingress is the list of stages in Arrive, and docs/protocol.md has the
// table of what they do with each kind of packet.

#include <core.p4>
#include <v1model.p4>

#include "limits.p4"
#include "headers.p4"
#include "bmv2.p4"
#include "metadata.p4"
#include "counters.p4"
#include "parser.p4"
#include "checksum.p4"
#include "versions.p4"
#include "slots.p4"
#include "timers.p4"
#include "expectations.p4"
#include "arithmetic.p4"
#include "contributions.p4"
#include "clock.p4"
#include "results.p4"
#include "hello.p4"
#include "arp.p4"
#include "probes.p4"
#include "beacons.p4"
#include "uplinks.p4"
#include "admission.p4"
#include "dispatch.p4"
#include "routing.p4"
#include "egress.p4"

control Arrive(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t std) {
    apply {
        mark_to_drop(std);
        if (hdr.beacon.isValid()) {
            Beacon.apply(hdr.beacon, std);
            return;
        }
        bool admitted;
        Admit.apply(hdr, meta, std, admitted);
        if (!admitted) { return; }
        Clock.apply(hdr, meta, std.ingress_port);
        Routes.apply(hdr.ipv4, meta);
        Dispatch.apply(hdr, meta, std.ingress_port);
        ChoosePort.apply(hdr, meta);
        WriteBlock.apply(hdr, meta.block, meta.settings.id, std.ingress_port);
        Forward.apply(hdr.ipv4, meta, std);
    }
}

V1Switch(Parse(), VerifyIpv4(), Arrive(), Depart(), UpdateIpv4(), Deparse()) main;
