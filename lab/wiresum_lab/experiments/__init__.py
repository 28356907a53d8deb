"""Runs with workers of our own: scenarios, the demo and the soak."""
