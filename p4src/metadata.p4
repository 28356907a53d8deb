// What the controls tell each other about a packet.

typedef bit<48> micros_t;

// v1model's instance_type for a clone made in ingress.
const bit<32> INSTANCE_CLONE = 1;

// The fields that survive recirculation.
const bit<8> KEPT = 1;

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
}

struct metadata_t {
    @field_list(KEPT)
    bool       again;       // a clock or a probe on a later pass
    @field_list(KEPT)
    micros_t   now;         // BMv2 gives a later pass no timestamp, so it takes one from egress
    settings_t settings;
    verdict_t  verdict;
    ports_t    arrival;     // the ingress port, as a set
    bool       from_host;
    port_t     port;        // the way out
    ports_t    candidates;  // the ways out that are as short, and alive
    bit<8>     width;       // how many those are
    bit<8>     stage;       // which of the header's expected counts applies here
    ports_t    children;
}

#define PORT_SET(port) (64w1 << (bit<8>) (port))
