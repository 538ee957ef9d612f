"""Past these, an event is rejected."""

MAX_MESSAGE_BYTES = 8 << 20
MAX_DEPTH = 64
MAX_ID_BYTES = 1024
MAX_SEGMENT_BYTES = 256
