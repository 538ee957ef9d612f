# Events that carry the model's decision and the truth together, such as a review queue's.
#
#   {"id": "t1", "action": "block", "verdict": "fraud", "reviewed_at": "01/03/2026 13:00"}
kafka:
  brokers: localhost:9092

monitors:
  reviews:
    predictions:
      topic: reviewed
      decision: action            # in place of a score: 1 if it is a positive value, else 0
      time: reviewed_at
      time_format: "%d/%m/%Y %H:%M"
      time_zone: Europe/Berlin
    labels:
      topic: reviewed
      label: verdict
      positive: [fraud, block]    # these two lists serve the decision as well
      negative: [legitimate, allow]
      ignore: [pending]
      time: reviewed_at
      time_format: "%d/%m/%Y %H:%M"
      time_zone: Europe/Berlin
      wait: 1d
      missing: unknown
    thresholds: [0.5]
