// Virtual queues, and the choice of the least busy port. BMv2 shows its real queues only in
// egress and the kernel's not at all; a virtual queue reads the same on every target.

// When each port will have sent all that it was given. Egress writes it, ingress reads it.
register<nanos_t>(MAX_PORTS) port_idle_at;

// The same for the far end of each port's link, as its last frame told. Ingress alone uses it.
register<nanos_t>(MAX_PORTS) peer_idle_at;

// When each port last began to be given frames, and the backlog that those found. Egress only.
register<micros_t>(MAX_PORTS) port_given_at;
register<nanos_t>(MAX_PORTS)  port_found;

// Between switches the source MAC address has no other use, so its low half carries the backlog,
// in units of 1,024 nanoseconds.
#define BACKLOG(ethernet) ethernet.source[23:0]

// Frames that are queued in the same microsecond all get the first one's `backlog`. Those of a batch
// then keep one Ethernet header, and can stay a batch.
control Enqueue(in port_t port, in nanos_t duration, in nanos_t capacity, in micros_t now,
                out nanos_t backlog) {
    apply {
        nanos_t idle_at;
        port_idle_at.read(idle_at, (bit<32>) port);
        backlog = 0;
        if (idle_at > NANOS(now)) { backlog = idle_at - NANOS(now); }
        // The real queue drops what it cannot hold, so that adds no backlog.
        if (backlog < capacity) {
            port_idle_at.write((bit<32>) port, NANOS(now) + backlog + duration);
        }
        micros_t given_at;
        port_given_at.read(given_at, (bit<32>) port);
        if (given_at == now) { port_found.read(backlog, (bit<32>) port); }
        port_given_at.write((bit<32>) port, now);
        port_found.write((bit<32>) port, backlog);
    }
}

action note_peer_backlog(in port_t port, in bit<24> backlog, in micros_t now) {
    peer_idle_at.write((bit<32>) port, NANOS(now) + ((nanos_t) backlog << 10));
}

// The result will come down the link that a contribution goes up, so both directions count.
#define READ_IDLE_AT(idle_at, port) \
    port_idle_at.read(idle_at, port); \
    peer_idle_at.read(theirs, port); \
    if (theirs > idle_at) { idle_at = theirs; }

// Of a link that is busy at the far leaf, only that is known. It counts as eight thresholds more,
// so that a packet still takes it to avoid a longer queue here.
#define READ_WAY(idle_at, port, is_busy_further_on) \
    READ_IDLE_AT(idle_at, port) \
    if (is_busy_further_on) { \
        if (idle_at < NANOS(meta.now)) { idle_at = NANOS(meta.now); } \
        idle_at = idle_at + (meta.settings.threshold << 3); \
    }

// Keeps meta.port while it is not busy, so that contributions meet when the network is quiet. For
// the same reason it then takes the next port that is calm, and the least busy only if none is.
control AvoidBusyPort(inout metadata_t meta) {
    apply {
        nanos_t least;
        nanos_t idle_at;
        nanos_t theirs;
        nanos_t calm_until = NANOS(meta.now) + meta.settings.threshold;
        port_t  first_choice = meta.port;
        READ_WAY(least, (bit<32>) meta.port, meta.busy_further_on & PORT_SET(meta.port) != 0)
        if (least > calm_until) {
#define CONSIDER_PORT(i) \
            if (meta.candidates[i:i] == 1) { \
                READ_WAY(idle_at, i, meta.busy_further_on[i:i] == 1) \
                if (idle_at <= calm_until) { idle_at = (nanos_t) (i - first_choice); } \
                if (idle_at < least) { least = idle_at; meta.port = i; } \
            }
            EACH_PORT(CONSIDER_PORT)
            if (meta.port != first_choice) { detours.count(0); }
        }
    }
}

// Those of meta.candidates that are not busy.
control CalmPorts(in metadata_t meta, out ports_t calm) {
    apply {
        nanos_t idle_at;
        nanos_t theirs;
        calm = 0;
#define NOTE_IF_CALM(i) \
        if (meta.candidates[i:i] == 1) { \
            READ_IDLE_AT(idle_at, i) \
            if (idle_at <= NANOS(meta.now) + meta.settings.threshold) { calm[i:i] = 1; } \
        }
        EACH_PORT(NOTE_IF_CALM)
    }
}
