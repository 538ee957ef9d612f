"""Live precision and recall from Kafka."""
