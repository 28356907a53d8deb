"""What a rank leaves for people to look at: its record of calls, its trace, and its dump."""
