# Labels from a database table, through Debezium. The {"schema": ..., "payload": ...} wrapper
# needs no setting, and a TIMESTAMP column is recognised as microseconds.
#
#   {"op": "u", "before": null, "after": {"order_id": 42, "is_fraud": true},
#    "source": {"ts_ms": 1772366400000}}
#   {"op": "d", "before": {"order_id": 42}, "after": null, "source": {"ts_ms": 1772366460000}}
#
# Flattened by ExtractNewRecordState, with deletes rewritten:
#
#   {"order_id": 42, "is_fraud": true, "__deleted": "false"}
#   {"order_id": 42, "is_fraud": null, "__deleted": "true"}
kafka:
  brokers: localhost:9092

monitors:
  orders:
    predictions:
      topic: order-scores         # {"id": "42", "score": 0.91}
    labels:
      wait: 7d
      missing: unknown
      sources:                    # keep the one that fits; with both, the first overrides
        - topic: shop.public.disputes
          id: {first_of: [after.order_id, before.order_id]}
          label: after.is_fraud
          time: source.ts_ms
          retract: {op: d}        # the tombstone that follows is counted as filtered
        - topic: shop.public.reviews
          id: order_id
          label: is_fraud
          retract: {__deleted: true}
    thresholds: [0.5]
