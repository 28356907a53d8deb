"""What a run is, whatever drives it: options, faults, flows, scenarios and reports."""
