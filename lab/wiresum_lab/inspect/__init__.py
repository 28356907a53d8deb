"""Ways to look at a machine, a running fabric, or what a run has left."""
