// Hands a packet to the control for its kind. One of any other kind just follows its route.

control Dispatch(inout headers_t hdr, inout metadata_t meta, in port_t ingress_port) {
    apply {
        if (hdr.probe.isValid()) {
            Probe.apply(hdr.probe, meta);
        } else if (hdr.arp.isValid()) {
            Arp.apply(hdr.arp, meta, ingress_port);
        } else if (meta.block.kind == KIND_RESULT) {
            Result.apply(meta);
        } else if (meta.block.kind == KIND_RESTORATION &&
                   hdr.ipv4.destination == meta.settings.address) {
            Restoration.apply(meta);
        } else if (meta.block.kind == KIND_HELLO && meta.from_host) {
            Hello.apply(hdr, meta, ingress_port);
        } else if (hdr.ipv4.isValid() && meta.verdict != verdict_t.ROUTE) {
            unroutable.count(0);
        } else if (meta.arrival != 0 && meta.block.version != 0) {
            Rise.apply(hdr, meta, ingress_port);
        }
    }
}
