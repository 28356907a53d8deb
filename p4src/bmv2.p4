// What BMv2 and its compiler force on the program. No host ever sees any of it.

// BMv2 lets a packet grow by only 512 bytes, so a clock brings the room for the sum it may flush.
header clock_t {
    bit<16> padding;  // bytes
}

// P4Runtime cannot read BMv2's registers, so a probe packet carries a slot out to the controller.
header probe_t {
    bit<16> slot;
    bit<8>  state;
    bit<8>  last;  // set in the report that ends a walk
    bit<64> job;
    bit<64> sequence;
    bit<32> leader;
    bit<16> count;
    bit<64> children;
    bit<32> age;   // microseconds
}

// Ingress cannot loop. So a clock or a probe with more to do is cloned, and egress recirculates the
// clone, which v1model marks with this instance_type. Only the fields in the list KEPT survive.
const bit<32> INSTANCE_CLONE = 1;
const bit<8>  KEPT = 1;

// p4c does not unroll loops for BMv2, so the preprocessor repeats a stage, given its index.
#define REPEAT_4(STAGE, i)  STAGE((i)) STAGE((i + 1)) STAGE((i + 2)) STAGE((i + 3))
#define REPEAT_16(STAGE, i) \
    REPEAT_4(STAGE, i) REPEAT_4(STAGE, i + 4) REPEAT_4(STAGE, i + 8) REPEAT_4(STAGE, i + 12)
#define EACH_MASK(STAGE) REPEAT_16(STAGE, 0)
#define EACH_WORD(STAGE) REPEAT_16(STAGE, 0) REPEAT_16(STAGE, 16)
#define EACH_PORT(STAGE) \
    REPEAT_16(STAGE, 0) REPEAT_16(STAGE, 16) REPEAT_16(STAGE, 32) REPEAT_16(STAGE, 48)
