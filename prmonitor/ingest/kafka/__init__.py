"""Reading Kafka: whole record batches in, columns and a watermark out."""
