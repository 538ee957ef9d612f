# Avro, Protobuf and JSON Schema, as Confluent's serializers write them. Protobuf needs the extra:
#
#   pip install '.[registry]'    # in a clone
#
# The schema id may be in the prefix or in a header. Each message is read with its own schema.
kafka:
  brokers: localhost:9092
  schema_registry:
    url: http://localhost:8081
    # basic_auth: {username: prmonitor, password: "${REGISTRY_PASSWORD}"}

monitors:
  payments:
    predictions:
      topic: payment-scores
      format: avro
      score: {first_of: [score, p_fraud]}   # a field that a later schema renamed
    labels:
      wait: 1d
      missing: unknown
      sources:
        - topic: payment-disputes
          format: protobuf        # a proto3 false is not on the wire, and is still a negative
        - topic: payment-reviews
          format: json_schema
    thresholds: [0.5]
