"""Avro, Protobuf and JSON Schema messages, through a Schema Registry."""
