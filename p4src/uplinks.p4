// Virtual queues, and the choice of the least busy port. BMv2 shows its real queues only in
// egress and the kernel's not at all; a virtual queue reads the same on every target.

typedef bit<64> nanos_t;
#define NANOS(micros) ((nanos_t) micros * 1000)

// When each port will have sent all that it was given. Egress writes it, ingress reads it.
register<nanos_t>(MAX_PORTS) port_idle_at;

control Enqueue(in port_t port, in nanos_t duration, in nanos_t capacity, in micros_t now) {
    apply {
        nanos_t idle_at;
        port_idle_at.read(idle_at, (bit<32>) port);
        if (idle_at < NANOS(now)) { idle_at = NANOS(now); }
        // The real queue drops what it cannot hold, so that adds no backlog.
        if (idle_at - NANOS(now) < capacity) { idle_at = idle_at + duration; }
        port_idle_at.write((bit<32>) port, idle_at);
    }
}

// Keeps meta.port while it is not busy, so that contributions meet when the network is quiet.
control AvoidBusyPort(inout metadata_t meta) {
    apply {
        nanos_t least;
        nanos_t idle_at;
        port_t  first_choice = meta.port;
        port_idle_at.read(least, (bit<32>) meta.port);
        if (least > NANOS(meta.now) + meta.settings.threshold) {
#define CONSIDER_PORT(i) \
            if (meta.candidates[i:i] == 1) { \
                port_idle_at.read(idle_at, i); \
                if (idle_at < least) { least = idle_at; meta.port = i; } \
            }
            EACH_PORT(CONSIDER_PORT)
            if (meta.port != first_choice) { detours.count(0); }
        }
    }
}
