"""The caller's memory: where it is, and how the engine may use it."""
