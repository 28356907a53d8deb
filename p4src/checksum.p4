// The IPv4 header checksum. A block's own check is verified at the hosts, end to end.

#define IPV4_FIELDS { \
    hdr.ipv4.version, hdr.ipv4.header_length, hdr.ipv4.service, hdr.ipv4.length, \
    hdr.ipv4.identification, hdr.ipv4.flags, hdr.ipv4.fragment, hdr.ipv4.ttl, hdr.ipv4.protocol, \
    hdr.ipv4.source, hdr.ipv4.destination }

control VerifyIpv4(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control UpdateIpv4(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}
