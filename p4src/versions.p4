// The two versions of a block's header. All other stages work on meta.block alone.

control ReadBlock(in headers_t hdr, inout block_t block) {
    apply {
        if (hdr.v2.isValid()) {
            block.version = 2;
            block.kind = hdr.v2.kind;
            block.operation = hdr.v2.operation;
            block.words = (bit<8>) hdr.v2.words;
            block.uplink = hdr.v2.uplink;
            block.job = (bit<64>) hdr.v2.job;
            block.sequence = (bit<64>) hdr.v2.sequence;
            block.check = (bit<64>) hdr.v2.check;
            block.count = hdr.v2.count;
            block.contributors = hdr.v2.contributors;
            if (hdr.addressed.isValid()) {
                block.flags = hdr.addressed.flags;
                block.ports = hdr.addressed.ports;
            } else {
                block.expected = (bit<80>) hdr.rising.expected;
                if (block.kind == KIND_CONTRIBUTION) {
                    block.ports = hdr.rising.way ++ hdr.rising.way;
                }
            }
        } else if (hdr.v1.isValid()) {
            block.version = 1;
            block.kind = hdr.v1.kind;
            block.masks = hdr.v1.masks;
            block.words = hdr.v1.words;
            block.uplink = hdr.v1.uplink;
            block.job = hdr.v1.job;
            block.sequence = hdr.v1.sequence;
            block.check = hdr.v1.check;
            block.count = hdr.v1.count;
            block.expected = hdr.v1.expected;
            block.ports = hdr.v1.ports;
        }
    }
}

// The headers for a sum that a clock packet turns into. WriteBlock fills in the rest.
control BeginBlock(inout headers_t hdr, in block_t block, out bit<16> header_bytes) {
    apply {
        if (block.version == 2) {
            hdr.v2 = {
                magic = MAGIC_V2, kind = 0, operation = block.operation,
                words = (bit<6>) block.words, count = 0, job = (bit<32>) block.job,
                sequence = (bit<32>) block.sequence, check = 0, contributors = 0, uplink = 0
            };
            hdr.rising = { expected = (bit<56>) block.expected, way = (bit<32>) block.ports };
            header_bytes = V2_BYTES;
        } else {
            hdr.v1 = {
                magic = MAGIC, kind = 0, masks = block.masks, words = block.words, uplink = 0,
                job = block.job, sequence = block.sequence, check = 0, count = 0, window = 0,
                expected = block.expected, switch_id = 0, ports = 0
            };
            header_bytes = V1_AND_MASKS(block.masks);
        }
    }
}

// The fields that a switch may change.
control WriteBlock(inout headers_t hdr, in block_t block, in bit<16> id, in port_t ingress_port) {
    apply {
        if (block.version == 2) {
            hdr.v2.kind = block.kind;
            hdr.v2.count = block.count;
            hdr.v2.check = (bit<32>) block.check;
            hdr.v2.contributors = block.contributors;
            hdr.v2.uplink = block.uplink;
            if (hdr.addressed.isValid()) {
                hdr.addressed.flags = block.flags;
                hdr.addressed.ports = block.ports;
            } else if (block.collided_here) {
                hdr.rising.way = id ++ (bit<16>) ingress_port;
            }
        } else if (block.version == 1) {
            hdr.v1.kind = block.kind;
            hdr.v1.count = block.count;
            hdr.v1.check = block.check;
            hdr.v1.uplink = block.uplink;
            hdr.v1.ports = block.ports;
            if (block.collided_here) {
                hdr.v1.switch_id = id;
                hdr.v1.ports = PORT_SET(ingress_port);
            }
        }
    }
}

// The count that the header gives for this stage of the way.
control ExpectedAt(in block_t block, in bit<8> stage, out bit<16> expected) {
    apply {
        if (block.version == 2) {
            expected = (bit<16>) (block.expected >> (8w44 - stage * 11)) & 0x7ff;
        } else {
            expected = (bit<16>) (block.expected >> (8w64 - (stage << 4)));
        }
    }
}
