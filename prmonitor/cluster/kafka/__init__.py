"""What a replica asks of Kafka: the internal topics, the consumer group and transactions."""
