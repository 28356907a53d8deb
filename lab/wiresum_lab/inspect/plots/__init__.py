"""Pictures of runs and of fabrics."""
