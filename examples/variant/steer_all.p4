// A variant of wiresum's switch, in which all traffic avoids busy uplinks, and not only blocks.
// Does that help a ring over TCP, or does the reordering cost more? docs/own-idea.md finds out.

#include "../../p4src/stages.p4"

counter(1, CounterType.packets) steered;

control SteerOtherTraffic(inout metadata_t meta) {
    apply {
        if (meta.block.version == 0 && meta.verdict == verdict_t.ROUTE && meta.width > 1) {
            port_t by_hash = meta.port;
            AvoidBusyPort.apply(meta);
            if (meta.port != by_hash) { steered.count(0); }
        }
    }
}

// As in wiresum.p4, with one more stage.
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
        SteerOtherTraffic.apply(meta);
        WriteBlock.apply(hdr, meta.block, meta.settings.id, std.ingress_port);
        Forward.apply(hdr.ipv4, meta, std);
    }
}

V1Switch(Parse(), VerifyIpv4(), Arrive(), Depart(), UpdateIpv4(), Deparse()) main;
