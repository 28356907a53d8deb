"""Topologies in the formats of other tools. Only the graph and its links' properties are taken."""
