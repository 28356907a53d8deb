"""How a job outlives its ranks: agreeing, shrinking and growing."""
