// What `wiresum ctl counters` shows. The controller reads their names from P4Info.

counter(MAX_PORTS, CounterType.packets) received;
counter(MAX_PORTS, CounterType.packets) sent;

counter(1, CounterType.packets) allocations;
counter(1, CounterType.packets) expirations;
counter(1, CounterType.packets) additions;
counter(1, CounterType.packets) early_flushes;
counter(1, CounterType.packets) timeout_flushes;
counter(1, CounterType.packets) stragglers;
counter(1, CounterType.packets) duplicates;
counter(1, CounterType.packets) collisions;
counter(1, CounterType.packets) results;
counter(1, CounterType.packets) unmatched_results;
counter(1, CounterType.packets) restorations;
counter(1, CounterType.packets) detours;
counter(1, CounterType.packets) ticks;
counter(1, CounterType.packets) malformed;
counter(1, CounterType.packets) unroutable;
