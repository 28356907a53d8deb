// Tells the controller which links are alive. Its beacon goes on to every neighbouring switch, and
// back to it with the ports on which the neighbours' beacons came. So a round costs the controller
// two messages a switch, however many links there are.
//
// A *survey* is a beacon that tells where the cables really go. It leaves by every port, and any
// switch that gets it hands it to the controller, with the ports at both ends.
//
// On a link that is slow or full, beacons are late but not lost. So where the last two came in
// order, any other frame shows just as well that the link is alive. Where they did not, the link
// loses frames, and those that it passes prove nothing.

register<ports_t>(1)        ports_heard;
register<ports_t>(1)        ports_in_order;
register<bit<8>>(1)         beacons_sent;
register<bit<8>>(MAX_PORTS) last_beacon;

action note_traffic(in ports_t arrival) {
    ports_t heard;
    ports_t in_order;
    ports_heard.read(heard, 0);
    ports_in_order.read(in_order, 0);
    ports_heard.write(0, heard | arrival & in_order);
}

control Beacon(inout beacon_t beacon, inout standard_metadata_t std) {
    apply {
        ports_t heard;
        ports_heard.read(heard, 0);
        if (beacon.surveyor != 0 && std.ingress_port == CPU_PORT) {
            std.mcast_grp = SURVEY_GROUP;
        } else if (beacon.surveyor != 0) {
            beacon.came_by = (bit<16>) std.ingress_port;
            std.egress_spec = CPU_PORT;
        } else if (std.ingress_port == CPU_PORT) {
            micros_t tick;
            last_tick.read(tick, 0);
            beacon.heard = heard;
            beacon.silence = 0;
            if (std.ingress_global_timestamp > tick) {
                beacon.silence = (bit<32>) (std.ingress_global_timestamp - tick);
            }
            ports_heard.write(0, 0);
            beacons_sent.read(beacon.number, 0);
            beacon.number = beacon.number + 1;
            beacons_sent.write(0, beacon.number);
            std.mcast_grp = BEACON_GROUP;
        } else {
            bit<8>  last;
            ports_t in_order;
            ports_t arrival = PORT_SET(std.ingress_port);
            last_beacon.read(last, (bit<32>) std.ingress_port);
            last_beacon.write((bit<32>) std.ingress_port, beacon.number);
            ports_in_order.read(in_order, 0);
            in_order = in_order & ~arrival;
            if (beacon.number == last + 1) { in_order = in_order | arrival; }
            ports_in_order.write(0, in_order);
            ports_heard.write(0, heard | arrival);
        }
    }
}
