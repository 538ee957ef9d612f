"""Reading Kafka: whole record batches in, columns and a clock out."""
