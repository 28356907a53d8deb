"""The fabric in Mininet, with its switches, workers and faults."""
