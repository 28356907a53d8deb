"""From a call's arguments to the schedule that the engine runs. Nothing here does I/O."""
