"""The switch's end of P4Runtime."""
