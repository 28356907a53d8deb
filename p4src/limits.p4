// Sizes and port numbers that are fixed when the program is compiled.

// The widest field that p4c accepts. Few wide additions cost BMv2 far less than many narrow ones.
typedef bit<2048> word_t;
const bit<16> WORD_BYTES = 256;

// 8 KiB of payload, the most that a 9,000-byte jumbo frame holds in a power of two.
#define MAX_WORDS 32

// A maximum has its words hashed all at once, and so has few.
#define MAX_MAXIMUM_WORDS 4

// Version 1 has one bit for each of 1,024 hosts, in 64-bit masks.
#define MAX_MASKS 16
const bit<16> MASK_BYTES = 8;

// 32 MiB of accumulators. The controller chooses how many of them are used.
#define MAX_SLOTS 4096

// Learnt counts: those of so many jobs for each of 1,024 leaders.
#define LEARNT_JOBS 16
#define MAX_LEARNT  (1025 * LEARNT_JOBS)

// A set of ports is one 64-bit field.
#define MAX_PORTS 64
typedef bit<64> ports_t;
typedef bit<9>  port_t;

// A route for each of 1,024 hosts and for the switches between them, with room to spare.
#define MAX_ROUTES 4096

// Beyond the data ports: the packet generator beside the switch, and the controller.
const port_t CLOCK_PORT = 254;
const port_t CPU_PORT   = 255;

// The controller installs these.
const bit<16> FLOOD_GROUP   = 1;  // every data port
const bit<16> BEACON_GROUP  = 2;  // the ports to other switches, and the controller
const bit<16> SURVEY_GROUP  = 3;  // every port that there could be
const bit<32> AGAIN_SESSION = 1;  // clones that recirculate
const bit<32> CPU_SESSION   = 2;  // clones for the controller
