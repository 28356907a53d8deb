// Only a contribution's words are parsed. In every other packet they pass as opaque payload.

error { BadIpv4, BadLength }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta,
             inout standard_metadata_t std) {
    bit<8> remaining;

    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_IPV4:   ipv4;
            ETHERTYPE_ARP:    arp;
            ETHERTYPE_CLOCK:  clock;
            ETHERTYPE_PROBE:  probe;
            ETHERTYPE_BEACON: beacon;
            default:          accept;
        }
    }

    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }

    state clock {
        packet.extract(hdr.clock);
        packet.advance((bit<32>) hdr.clock.padding << 3);
        transition accept;
    }

    state probe {
        packet.extract(hdr.probe);
        transition accept;
    }

    state beacon {
        packet.extract(hdr.beacon);
        transition accept;
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        verify(hdr.ipv4.version == 4 && hdr.ipv4.header_length == 5, error.BadIpv4);
        transition select(hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (0, PROTOCOL_TCP): tcp;
            (0, PROTOCOL_UDP): udp;
            default:           accept;
        }
    }

    state tcp {
        packet.extract(hdr.flow);
        transition accept;
    }

    state udp {
        packet.extract(hdr.flow);
        packet.extract(hdr.udp);
        transition select((bit<1>) (hdr.udp.length >= UDP_BYTES + V2_BYTES)) {
            1:       magic;
            default: accept;
        }
    }

    state magic {
        transition select(packet.lookahead<bit<32>>()) {
            MAGIC:    v1;
            MAGIC_V2: v2;
            default:  accept;
        }
    }

    state v2 {
        packet.extract(hdr.v2);
        transition select(hdr.v2.kind) {
            KIND_CONTRIBUTION: v2_contribution;
            KIND_BYPASS:       v2_bypass;
            default:           v2_addressed;
        }
    }

    state v2_contribution {
        packet.extract(hdr.rising);
        remaining = (bit<8>) hdr.v2.words;
        verify(remaining <= MAX_WORDS && hdr.udp.length == UDP_LENGTH(V2_BYTES, remaining) &&
               (hdr.v2.operation == OPERATION_SUM || remaining <= MAX_MAXIMUM_WORDS),
               error.BadLength);
        transition payload;
    }

    state v2_bypass {
        packet.extract(hdr.rising);
        transition accept;
    }

    state v2_addressed {
        packet.extract(hdr.addressed);
        transition select(hdr.v2.kind) {
            KIND_HELLO: v2_hello;
            default:    accept;
        }
    }

    state v2_hello {
        packet.extract(hdr.placement);
        packet.extract(hdr.surroundings);
        transition accept;
    }

    state v1 {
        transition select((bit<1>) (hdr.udp.length >= UDP_BYTES + V1_BYTES)) {
            1:       v1_header;
            default: accept;
        }
    }

    state v1_header {
        packet.extract(hdr.v1);
        transition select(hdr.v1.kind) {
            KIND_CONTRIBUTION: v1_contribution;
            KIND_HELLO:        v1_hello;
            default:           accept;
        }
    }

    state v1_hello {
        packet.extract(hdr.placement);
        transition accept;
    }

    state v1_contribution {
        verify(hdr.v1.masks != 0 && hdr.v1.masks <= MAX_MASKS && hdr.v1.words <= MAX_WORDS &&
               hdr.udp.length == UDP_LENGTH(V1_AND_MASKS(hdr.v1.masks), hdr.v1.words),
               error.BadLength);
        remaining = hdr.v1.masks;
        transition mask;
    }

    state mask {
        packet.extract(hdr.contributors.next);
        remaining = remaining - 1;
        transition select(remaining) {
            0:       v1_payload;
            default: mask;
        }
    }

    state v1_payload {
        remaining = hdr.v1.words;
        transition payload;
    }

    state payload {
        transition select(remaining) {
            0:       accept;  // it only joins the tree of a broadcast
            default: word;
        }
    }

    state word {
        packet.extract(hdr.payload.next);
        remaining = remaining - 1;
        transition select(remaining) {
            0:       accept;
            default: word;
        }
    }
}

control Deparse(packet_out packet, in headers_t hdr) {
    apply { packet.emit(hdr); }
}
