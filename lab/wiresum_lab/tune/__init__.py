"""`wiresum tune`: times every algorithm, and trains the dispatcher."""
