// The headers on the wire. A test holds them against the Scapy layers in wiresum.wire.

const bit<16> ETHERTYPE_IPV4   = 0x0800;
const bit<16> ETHERTYPE_ARP    = 0x0806;
const bit<16> ETHERTYPE_CLOCK  = 0x88b5;  // IEEE's two types for local experiments
const bit<16> ETHERTYPE_PROBE  = 0x88b6;
const bit<16> ETHERTYPE_BEACON = 0x88b7;  // the next one; it crosses only one link
const bit<8>  PROTOCOL_TCP     = 6;
const bit<8>  PROTOCOL_UDP     = 17;
const bit<8>  INITIAL_TTL      = 64;

// Every switch answers to this address, and hosts have it as that of all their neighbours.
const bit<48> ROUTER_MAC = 0x020000000000;

const bit<16> ETHERNET_BYTES  = 14;
const bit<16> IPV4_BYTES      = 20;
const bit<16> UDP_BYTES       = 8;
const bit<16> V1_BYTES        = 56;  // without its masks
const bit<16> V2_BYTES        = 40;

// Communicators choose their own UDP ports, so this marks their packets. Its last byte is a version.
const bit<32> MAGIC    = 0xd7537501;
const bit<32> MAGIC_V2 = 0xd7537502;

// Switches only route the kinds that are not named here.
const bit<8> KIND_CONTRIBUTION = 1;
const bit<8> KIND_BYPASS       = 2;
const bit<8> KIND_RESULT       = 3;
const bit<8> KIND_RESTORATION  = 4;
const bit<8> KIND_REPAIR       = 6;
const bit<8> KIND_HELLO        = 9;
const bit<8> KIND_WELCOME      = 10;

// How contributions are combined. Any other operation is the maximum of lanes of 8 bits.
const bit<2> OPERATION_SUM    = 0;
const bit<2> OPERATION_MAX_16 = 2;

// In a repair: a switch on its way had no slot for the block, so the result cannot come back by it.
const bit<8> FLAG_UNTRACED = 4;

const bit<8> NO_UPLINK = 255;

header ethernet_t {
    bit<48> destination;
    bit<48> source;
    bit<16> ethertype;
}

header arp_t {
    bit<48> format;  // the kinds of address, and their lengths
    bit<16> operation;
    bit<48> sender_mac;
    bit<32> sender;
    bit<48> target_mac;
    bit<32> target;
}

header ipv4_t {
    bit<4>  version;
    bit<4>  header_length;
    bit<8>  service;
    bit<16> length;
    bit<16> identification;
    bit<2>  flags;
    bit<14> fragment;  // "more fragments" and the offset: zero in a whole datagram
    bit<8>  ttl;
    bit<8>  protocol;
    bit<16> checksum;
    bit<32> source;
    bit<32> destination;
}

// How TCP and UDP both begin.
header flow_t {
    bit<16> source;
    bit<16> destination;
}

header udp_t {
    bit<16> length;
    bit<16> checksum;
}

header v1_t {
    bit<32> magic;
    bit<8>  kind;
    bit<8>  masks;     // how many masks of contributors follow
    bit<8>  words;     // how many words follow those
    bit<8>  uplink;    // the uplink that the leader's leaf recommends
    bit<64> job;
    bit<64> sequence;
    bit<64> check;
    bit<16> count;     // contributions summed in this packet
    bit<16> window;
    bit<80> expected;  // for each of five stages, the count that completes a slot there
    bit<16> switch_id; // where a bypass collided
    bit<64> ports;     // by which port it came in; in a restoration, where to copy the result
}

header mask_t {
    bit<64> bits;
}

header v2_t {
    bit<32> magic;
    bit<8>  kind;
    bit<2>  operation;
    bit<6>  words;
    bit<16> count;
    bit<32> job;
    bit<32> sequence;
    bit<32> check;
    bit<64> contributors;
    bit<8>  uplink;
}

// How version 2 goes on, in a contribution or a bypass.
header rising_t {
    bit<56> expected;  // 11 bits for each of five stages
    bit<32> way;       // the calm uplinks, modulo 32; in a bypass, the switch's id and the port
}

// And in any other kind.
header addressed_t {
    bit<8>  flags;
    bit<16> number;
    bit<64> ports;
}

header payload_t {
    word_t bits;
}

// Empty in a hello, filled in a welcome.
header placement_t {
    bit<32> address;
    bit<16> pod;
    bit<16> slots;
    bit<64> rate;      // of the host's port, in bits a second; zero if unshaped
    bit<32> timeout;   // microseconds
    bit<32> lifetime;  // microseconds
}

// It follows that in version 2.
header surroundings_t {
    bit<64> delay;     // nanoseconds, on the way to the host that the hello was for
    bit<16> hops;      // the links of that way
    bit<32> queue;     // bytes of the shortest queue that the host's blocks can meet
    bit<32> lateness;  // microseconds
    bit<8>  tree;      // the first static tree of a job that this host begins, or NO_UPLINK
    bit<16> share;     // this and the next are for the baselines, as in baselines.p4
    bit<8>  one_leader;
}

header beacon_t {
    bit<8>  number;   // it counts the beacons of the switch that passed this one on
    bit<32> surveyor; // in a survey, the address of the switch that sent it; otherwise zero
    bit<16> left_by;  // the port of that switch
    bit<16> came_by;  // and that of the next
    bit<64> heard;    // the ports on which a neighbour's beacon came since the last one of ours
    bit<32> silence;  // microseconds since the last clock packet
}

#define UDP_LENGTH(header_bytes, words) (UDP_BYTES + header_bytes + (bit<16>) words * WORD_BYTES)
#define V1_AND_MASKS(masks) (V1_BYTES + (bit<16>) masks * MASK_BYTES)
