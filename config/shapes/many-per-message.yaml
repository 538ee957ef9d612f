# Several predictions in one message, and a topic of clicks.
#
#   rankings  {"request_id": "r1", "country": "DE",
#              "items": [{"slot": 1, "p_click": 0.91}, {"slot": 2, "p_click": 0.09}]}
#   clicks    {"request_id": "r1", "slot": 1}
kafka:
  brokers: localhost:9092

monitors:
  ranking:
    predictions:
      topic: rankings
      each: items                 # a path is looked up in the item, then in the message
      id: [request_id, slot]
      score: p_click
    labels:
      topic: clicks
      id: [request_id, slot]
      value: 1                    # every click is a positive
      wait: 30m
      missing: negative           # and no click is a negative
    thresholds: [0.5]
    segments: [country]
