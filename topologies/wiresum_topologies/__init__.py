"""The fabric as a graph, the ways to describe one, and its emulation. Internal to wiresum."""
