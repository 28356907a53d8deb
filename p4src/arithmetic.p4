// Combines what a slot holds with a packet, and keeps the packet's check true.

// Version 2 has room only for a check's remainder.
const bit<64> PRIME = 2654435761;

// Hosts leave spare bits, so no carry crosses a lane.
control Add(inout headers_t hdr, inout block_t block, in slot_t slot) {
    apply {
        bit<64> check;
        word_t  word;
        slot_check.read(check, slot);
        block.check = block.check + check;
        if (block.version == 2 && block.check >= PRIME) { block.check = block.check - PRIME; }
#define ADD_WORD(i) \
        if (block.words > i) { \
            slot_words.read(word, WORD_AT(slot, i)); \
            hdr.payload[i].bits = hdr.payload[i].bits + word; \
        }
        EACH_WORD(ADD_WORD)
    }
}

#define TWICE(bits) (bits ++ bits)
#define IN_EACH_LIMB(bits) TWICE(TWICE(TWICE(TWICE(TWICE(bits)))))

// The top bit of each lane.
const word_t TOPS_OF_8  = IN_EACH_LIMB(64w0x8080808080808080);
const word_t TOPS_OF_16 = IN_EACH_LIMB(64w0x8000800080008000);

// The check of a maximum is a CRC. In each lane the greater and the lesser value are together the
// same as the two that came in, so the CRC of the greater is the XOR of the three others. Damage to
// either input therefore still shows at the host.
control Maximize(inout headers_t hdr, inout block_t block, in slot_t slot) {
    word_t tops = TOPS_OF_8;
    bit<8> top = 7;

    // Leaves the greater of each lane in `ours`, and the lesser in `theirs`.
    action sort_lanes(inout word_t ours, inout word_t theirs) {
        // With the tops set on one side and cleared on the other, no lane borrows from the next.
        word_t by_rest = (ours | tops) - (theirs & ~tops);
        word_t differ = ours ^ theirs;
        word_t less = (differ & theirs | ~differ & ~by_rest) & tops;
        word_t swapped = differ & (less | less - (less >> top));
        ours = ours ^ swapped;
        theirs = theirs ^ swapped;
    }

    apply {
        word_t lesser0 = 0;
        word_t lesser1 = 0;
        word_t lesser2 = 0;
        word_t lesser3 = 0;
        if (block.operation == OPERATION_MAX_16) {
            tops = TOPS_OF_16;
            top = 15;
        }
#define SORT_WORD(i) \
        if (block.words > i) { \
            slot_words.read(lesser##i, WORD_AT(slot, i)); \
            sort_lanes(hdr.payload[i].bits, lesser##i); \
        }
        SORT_WORD(0) SORT_WORD(1) SORT_WORD(2) SORT_WORD(3)

        bit<64> check;
        bit<64> of_lesser;
        slot_check.read(check, slot);
        hash(of_lesser, HashAlgorithm.crc32, 64w0,
             { hdr.v2.job, hdr.v2.sequence, lesser0, lesser1, lesser2, lesser3 }, 33w1 << 32);
        block.check = block.check ^ check ^ of_lesser;
    }
}

control Combine(inout headers_t hdr, inout block_t block, in slot_t slot) {
    apply {
        bit<64> mask;
        additions.count(0);
        if (block.version == 2) {
            slot_contributors.read(mask, MASK_AT(slot, 0));
            block.contributors = block.contributors + mask;
        } else {
#define ADD_MASK(i) \
            if (block.masks > i) { \
                slot_contributors.read(mask, MASK_AT(slot, i)); \
                hdr.contributors[i].bits = hdr.contributors[i].bits + mask; \
            }
            EACH_MASK(ADD_MASK)
        }
        if (block.operation == OPERATION_SUM) {
            Add.apply(hdr, block, slot);
        } else {
            Maximize.apply(hdr, block, slot);
        }
    }
}
