"""The shards that a replica owns, and what every replica knows of them all."""
