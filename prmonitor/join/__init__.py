"""Which prediction and label stand for an id. It reads no counts, and does no I/O."""
