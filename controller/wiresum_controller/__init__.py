"""Programs the switches over P4Runtime, and answers `wiresum ctl`. Internal to wiresum."""
