"""The sizes of the wire format that are needed without Scapy, which is slow to load."""

HEADER_BYTES = 40
WORD_BYTES = 256
MAX_WORDS = 32
NO_UPLINK = 255
MAX_HOSTS = 1024
MOST_REDUCERS = 64  # a packet has a bit for each
