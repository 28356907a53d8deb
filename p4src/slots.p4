// The slot table: one register for each field of a slot. Only ingress touches it.
//
// A block's first contribution takes the slot that its job and sequence hash to: FREE -> SUMMING.
// Later ones are added, until the expected count is reached or the timer expires, and the sum goes
// on: SUMMING -> FLUSHED. The result is copied to the children, and frees the slot.
//
// A slot is in the timers' ring exactly while it is SUMMING, and never adds a contributor twice. It
// holds nothing that the hosts cannot send again, so any block may take it after its lifetime.

typedef bit<32> slot_t;

const bit<8> SLOT_FREE    = 0;
const bit<8> SLOT_SUMMING = 1;  // its timer runs
const bit<8> SLOT_FLUSHED = 2;  // it only remembers the children, for the result

register<bit<8>>(MAX_SLOTS)   slot_state;
register<bit<64>>(MAX_SLOTS)  slot_job;
register<bit<64>>(MAX_SLOTS)  slot_sequence;
register<bit<16>>(MAX_SLOTS)  slot_shape;  // masks ++ words
register<micros_t>(MAX_SLOTS) slot_born;
register<ports_t>(MAX_SLOTS)  slot_children;
register<bit<16>>(MAX_SLOTS)  slot_count;
register<bit<64>>(MAX_SLOTS)  slot_check;
register<bit<32>>(MAX_SLOTS)  slot_leader;
register<bit<16>>(MAX_SLOTS)  slot_udp_port;
register<bit<80>>(MAX_SLOTS)  slot_expected;
register<bit<8>>(MAX_SLOTS)   slot_uplink;
register<ports_t>(MAX_SLOTS)  slot_advice;

register<bit<64>>(MAX_SLOTS * MAX_MASKS) slot_contributors;
register<word_t>(MAX_SLOTS * MAX_WORDS)  slot_words;

#define MASK_AT(slot, i) (slot * MAX_MASKS + i)

// In banks of four words a slot, so that short blocks touch little memory.
#define WORD_AT(slot, i) (slot * 4 + (i / 4 * 4 * MAX_SLOTS + i % 4))

// Finds a block's slot, and tells whether that very block holds it. Job ids are random and
// sequence numbers consecutive, so a job whose window fits the table never collides with itself.
control FindSlot(in block_t block, in bit<16> slots, out slot_t slot, out bit<8> state,
                 out bool held) {
    apply {
        bit<64> job;
        bit<64> sequence;
        // p4c refuses % by a value known only at run time, but hash() ends with one.
        hash(slot, HashAlgorithm.identity, 32w0, { block.job + block.sequence }, slots);
        slot_state.read(state, slot);
        slot_job.read(job, slot);
        slot_sequence.read(sequence, slot);
        held = state != SLOT_FREE && job == block.job && sequence == block.sequence;
    }
}
