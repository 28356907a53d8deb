// Other systems' ways to choose a path and a slot, for comparison. All are off by default.

// settings.spread: how contributions and other traffic are spread over ways that are equally short.
// With zero, contributions follow their trees, or the least busy way.
const bit<8> SPREAD_ECMP    = 1;  // by the hash of the flow
const bit<8> SPREAD_SPRAY   = 2;  // anew for each packet
const bit<8> SPREAD_FLOWLET = 3;  // anew after each pause in a flow, as in LetFlow

#define MAX_FLOWLETS 4096

register<bit<32>>(1)             packets_spread;
register<micros_t>(MAX_FLOWLETS) flowlet_seen_at;
register<bit<32>>(MAX_FLOWLETS)  flowlet_turn;

// Changes a flow's hash from packet to packet, or from flowlet to flowlet.
control VaryWithinFlow(in metadata_t meta, inout bit<32> mixed) {
    apply {
        // A block's number is the same on every leaf, so its contributions still take one path.
        bit<32> turn = meta.block.sequence[31:0];
        if (meta.block.kind != KIND_CONTRIBUTION) {
            packets_spread.read(turn, 0);
            packets_spread.write(0, turn + 1);
        }
        if (meta.settings.spread == SPREAD_FLOWLET) {
            bit<32> flowlet = mixed & (MAX_FLOWLETS - 1);
            micros_t seen_at;
            flowlet_seen_at.read(seen_at, flowlet);
            flowlet_seen_at.write(flowlet, meta.now);
            // A pause must outlast a busy port's backlog, or a new way would reorder the flow.
            if (NANOS(meta.now) < NANOS(seen_at) + meta.settings.threshold) {
                flowlet_turn.read(turn, flowlet);
            }
            flowlet_turn.write(flowlet, turn);
        }
        mixed = mixed + turn;
    }
}

// settings.share: as in SwitchML, each job has so many slots of its own, and uses them in turn. The
// top byte of its id says which share is its own.
control KeepToShare(in metadata_t meta, inout bit<64> slot) {
    apply {
        bit<32> within;
        hash(within, HashAlgorithm.identity, 32w0, { slot }, meta.settings.share);
        slot = (bit<64>) meta.block.job[31:24] * (bit<64>) meta.settings.share + (bit<64>) within;
    }
}

// settings.one_leader is only for the hosts: as in ATP, one of them is the server for every block.
