"""Persistent requests, and the queues and counters that start them."""
