"""From Kafka and files to columns of events."""
