"""From p4c's JSON for BMv2 to a native library."""
