// The slots that are summing, oldest first, as a doubly linked ring. Nearly every slot flushes
// early and leaves the ring at once, so a clock meets only timers that have really expired.

// Node 0 is the ring's head and slot s is node s + 1, so zeroed registers are an empty ring.
register<bit<32>>(MAX_SLOTS + 1) timer_older;
register<bit<32>>(MAX_SLOTS + 1) timer_newer;

register<micros_t>(MAX_SLOTS) timer_due;

action start_timer(in slot_t slot, in micros_t due) {
    bit<32> newest;
    timer_due.write(slot, due);
    timer_older.read(newest, 0);
    timer_newer.write(newest, slot + 1);
    timer_older.write(slot + 1, newest);
    timer_newer.write(slot + 1, 0);
    timer_older.write(0, slot + 1);
}

action stop_timer(in slot_t slot) {
    bit<32> older;
    bit<32> newer;
    timer_older.read(older, slot + 1);
    timer_newer.read(newer, slot + 1);
    timer_newer.write(older, newer);
    timer_older.write(newer, older);
}

// Has the next clock packet flush the slot.
action expire_timer(in slot_t slot) {
    bit<32> oldest;
    stop_timer(slot);
    timer_due.write(slot, 0);
    timer_newer.read(oldest, 0);
    timer_older.write(oldest, slot + 1);
    timer_newer.write(slot + 1, oldest);
    timer_older.write(slot + 1, 0);
    timer_newer.write(0, slot + 1);
}

control OldestTimer(in micros_t now, out slot_t slot, out bool expired) {
    apply {
        bit<32> oldest;
        timer_newer.read(oldest, 0);
        slot = oldest - 1;
        expired = false;
        if (oldest != 0) {
            micros_t due;
            timer_due.read(due, slot);
            expired = now >= due;
        }
    }
}
