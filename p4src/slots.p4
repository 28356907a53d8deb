// The slot table: one register for each field of a slot. Only ingress touches it.
//
// A block's first contribution takes a slot that its job and sequence hash to: FREE -> SUMMING.
// Later ones are added, until the expected count is reached or the timer expires, and the sum goes
// on: SUMMING -> FLUSHED. The result is copied to the children, and frees the slot.
//
// A slot is in the timers' ring exactly while it is SUMMING. It holds nothing that the hosts cannot
// send again, so any block may take it after its lifetime.

typedef bit<32> slot_t;

const bit<8> SLOT_FREE    = 0;
const bit<8> SLOT_SUMMING = 1;  // its timer runs
const bit<8> SLOT_FLUSHED = 2;  // it only remembers the children, for the result

register<bit<8>>(MAX_SLOTS)   slot_state;
register<bit<64>>(MAX_SLOTS)  slot_job;
register<bit<64>>(MAX_SLOTS)  slot_sequence;
register<bit<20>>(MAX_SLOTS)  slot_shape;
register<micros_t>(MAX_SLOTS) slot_born;
register<ports_t>(MAX_SLOTS)  slot_children;
register<bit<16>>(MAX_SLOTS)  slot_count;  // stragglers included
register<bit<64>>(MAX_SLOTS)  slot_check;
register<bit<32>>(MAX_SLOTS)  slot_leader;
register<bit<16>>(MAX_SLOTS)  slot_udp_port;
register<bit<80>>(MAX_SLOTS)  slot_expected;
register<bit<8>>(MAX_SLOTS)   slot_uplink;
register<ports_t>(MAX_SLOTS)  slot_advice;
register<bit<16>>(MAX_SLOTS)  slot_learner;

// Until when a block that tried this slot first may be in another.
register<micros_t>(MAX_SLOTS) slot_overflowing;

// For each child: the check of the last contribution from it.
register<bit<32>>(MAX_SLOTS * MAX_PORTS) slot_last_checks;

register<bit<64>>(MAX_SLOTS * MAX_MASKS) slot_contributors;
register<word_t>(MAX_SLOTS * MAX_WORDS)  slot_words;

// Only contributions of one shape are combined.
#define SHAPE(block) (block.version ++ block.operation ++ block.masks ++ block.words)

#define MASK_AT(slot, i) (slot * MAX_MASKS + i)

// In banks of four words a slot, so that short blocks touch little memory.
#define WORD_AT(slot, i) (slot * 4 + (i / 4 * 4 * MAX_SLOTS + i % 4))

struct place_t {
    slot_t first;  // the slot that the block tries first
    slot_t slot;   // the one that it holds, or else may take
    bit<8> state;  // of that
    bool   held;
    bool   available;
}

// A block may be in any of four slots. Sequence numbers are consecutive, so a job whose window fits
// the table never collides with itself. Job ids are random, so two jobs that meet in their first
// slots seldom do in the others.
control FindSlot(in metadata_t meta, out place_t place) {
    slot_t   tried;
    bit<8>   state;
    bit<64>  job;
    bit<64>  sequence;
    micros_t born;
    bit<64>  start;
    bit<64>  step;

// p4c refuses % by a value known only at run time, but hash() ends with one.
#define TRY_SLOT(i) \
    hash(tried, HashAlgorithm.identity, 32w0, { start + i * step }, meta.settings.slots); \
    slot_state.read(state, tried); \
    slot_job.read(job, tried); \
    slot_sequence.read(sequence, tried); \
    if (state != SLOT_FREE && job == meta.block.job && sequence == meta.block.sequence) { \
        place = { place.first, tried, state, true, false }; \
    } else if (!place.available) { \
        slot_born.read(born, tried); \
        place.slot = tried; \
        place.state = state; \
        place.available = state == SLOT_FREE || meta.now >= born + meta.settings.lifetime; \
    }

    apply {
        place = { 0, 0, SLOT_FREE, false, false };
        start = meta.block.job + meta.block.sequence;
        step = (bit<64>) meta.block.job[31:16];
        if (meta.settings.share != 0) {
            KeepToShare.apply(meta, start);
            step = 0;
        }
        TRY_SLOT(0)
        place.first = tried;
        if (!place.held) {
            micros_t overflowing;
            slot_overflowing.read(overflowing, place.first);
            if (!place.available || meta.now < overflowing) {
                TRY_SLOT(1)
                if (!place.held) { TRY_SLOT(2) }
                if (!place.held) { TRY_SLOT(3) }
            }
        }
    }
}
