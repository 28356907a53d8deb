"""Waiting for what another thread or process brings about."""

import time

PATIENCE = 60  # seconds; only a fault takes so long


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
