// How many contributions a slot waits for.
//
// Where the fabric has tiers, hosts can tell, and the header says it. On any other graph a switch
// *learns* it for each leader, from the count that the last block had when its result came. Before
// the first result it waits for nobody. A wrong count only makes a block late, or less summed.

register<bit<16>>(MAX_LEARNT) learnt_udp_port;  // with the leader, it tells the job
register<bit<16>>(MAX_LEARNT) learnt_count;

#define LEARNT_AT(learner, udp_port) \
    ((bit<32>) learner * LEARNT_JOBS + (bit<32>) udp_port % LEARNT_JOBS)

// Contributions that have gone by as bypasses, and so will not come. They are kept by the block's
// first slot, for as long as no other block needs that place.
register<bit<64>>(MAX_SLOTS) bypassed_block;
register<bit<16>>(MAX_SLOTS) bypassed_count;

#define SHORT_ID(block) (block.job << 32 ^ block.sequence)

control Learnt(in bit<16> learner, in bit<16> udp_port, out bit<16> count) {
    apply {
        bit<16> owner;
        count = 0;
        learnt_udp_port.read(owner, LEARNT_AT(learner, udp_port));
        if (owner == udp_port) { learnt_count.read(count, LEARNT_AT(learner, udp_port)); }
    }
}

// A result with any flag has met loss or collisions, so its slot may have seen too few.
control Learn(in slot_t slot, in bit<8> flags) {
    apply {
        bit<16> learner;
        slot_learner.read(learner, slot);
        if (learner != 0) {
            bit<16> udp_port;
            bit<16> seen;
            bit<16> known;
            slot_udp_port.read(udp_port, slot);
            slot_count.read(seen, slot);
            Learnt.apply(learner, udp_port, known);
            if (flags == 0 || seen > known) {
                learnt_udp_port.write(LEARNT_AT(learner, udp_port), udp_port);
                learnt_count.write(LEARNT_AT(learner, udp_port), seen);
            }
        }
    }
}

// Whether a slot with so many contributions has all that can still come. A bypass notes itself.
control IsComplete(in metadata_t meta, in bit<16> udp_port, in slot_t first, in bit<16> count,
                   out bool complete) {
    apply {
        bit<16> expected;
        bit<16> bypassed = 0;
        bit<64> id;
        bypassed_block.read(id, first);
        if (id == SHORT_ID(meta.block)) { bypassed_count.read(bypassed, first); }
        if (meta.block.kind == KIND_BYPASS) {
            bypassed = bypassed + meta.block.count;
            bypassed_block.write(first, SHORT_ID(meta.block));
            bypassed_count.write(first, bypassed);
        }
        if (meta.route.learner != 0) {
            Learnt.apply(meta.route.learner, udp_port, expected);
        } else {
            ExpectedAt.apply(meta.block, meta.route.stage, expected);
        }
        complete = count + bypassed >= expected;
    }
}
