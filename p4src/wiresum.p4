// wiresum's switch: it sums blocks on their way to their leader, and copies the result back down
// the tree that they took. Ingress is the list of stages in Arrive, and docs/protocol.md has the
// table of what they do with each kind of packet.

#include "stages.p4"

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
