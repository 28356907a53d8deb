// What the stages tell each other about a packet.

typedef bit<48> micros_t;
typedef bit<64> nanos_t;
#define NANOS(micros) ((nanos_t) micros * 1000)

struct headers_t {
    ethernet_t           ethernet;
    clock_t              clock;
    probe_t              probe;
    beacon_t             beacon;
    arp_t                arp;
    ipv4_t               ipv4;
    flow_t               flow;
    udp_t                udp;
    v1_t                 v1;
    v2_t                 v2;
    rising_t             rising;
    addressed_t          addressed;
    placement_t          placement;
    surroundings_t       surroundings;
    mask_t[MAX_MASKS]    contributors;
    payload_t[MAX_WORDS] payload;
}

// A block's header, whichever version it came in. versions.p4 reads and writes it.
struct block_t {
    bit<2>  version;  // zero in any other packet
    bit<8>  kind;
    bit<2>  operation;
    bit<8>  masks;
    bit<8>  words;
    bit<8>  uplink;
    bit<8>  flags;
    bit<64> job;
    bit<64> sequence;
    bit<64> check;
    bit<16> count;
    bit<64> contributors;  // of version 2; version 1 has its masks
    bit<80> expected;
    ports_t ports;
    bool    collided_here;
}

enum bit<2> verdict_t {
    DROP  = 0,
    ROUTE = 1,  // towards the IPv4 destination
    COPY  = 2,  // to each port in `children`
    REPLY = 3   // out of `port`
}

struct settings_t {
    bit<16>  id;
    bit<32>  address;
    bit<16>  pod;
    bit<1>   leaf;
    bit<16>  slots;
    micros_t timeout;
    micros_t lifetime;
    bit<64>  threshold;  // nanoseconds of backlog that make a port busy
    bit<8>   trees;      // static trees in rotation; zero for adaptive routing
    bit<32>  lateness;   // microseconds; only hosts use it
    bit<8>   spread;     // this and the next two choose a baseline; baselines.p4 describes them
    bit<16>  share;
    bit<8>   one_leader;
}

// The host that a packet came from.
struct host_t {
    bit<64> rate;          // of its link, in bits a second
    port_t  uplink;        // the default for blocks that it leads
    ports_t live_uplinks;  // of its leaf
    bit<64> delay;         // of its link; this and the next two are for its welcome
    bit<32> queue;
    bit<8>  tree;
}

// What the route to the destination says, beside its ports.
struct route_t {
    bit<8>  stage;    // which of the header's expected counts applies here
    bit<16> learner;  // where none of them is exact, the destination's number from 1; else zero
    bit<64> delay;    // nanoseconds
    bit<16> hops;
}

struct metadata_t {
    @field_list(KEPT)
    bool       again;       // a clock or a probe on a later pass
    @field_list(KEPT)
    micros_t   now;         // BMv2 gives a later pass no timestamp, so it takes one from egress
    @field_list(KEPT)
    port_t     asked_on;    // of an ARP request, for the controller's copy
    settings_t settings;
    verdict_t  verdict;
    ports_t    arrival;     // the ingress port, as a set
    block_t    block;
    bool       from_host;
    host_t     host;
    port_t     port;        // the way out
    ports_t    candidates;  // the ways out that are as short, and alive
    bit<8>     width;       // how many those are
    ports_t    busy_further_on;  // those whose link to the destination's leaf is busy
    route_t    route;
    ports_t    children;
}

#define PORT_SET(port) (64w1 << (bit<8>) (port))
