"""From the source partitions that a replica reads to the shards that join their events."""
