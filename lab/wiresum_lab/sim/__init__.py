"""The fabric in simulated time: the same P4 program, engine, schedules and table entries."""
