# Seldon Core 1's payload log. Responses and feedback for all models are on one topic.
#
#   headers  requestid: p1, modelid: classifier, type: io.seldon.serving.inference.response
#   value    {"data": {"ndarray": [[0.09, 0.91]]}}
#
#   headers  requestid: p1, modelid: classifier, type: io.seldon.serving.feedback
#   value    {"truth": {"data": {"ndarray": [1]}}}
#
# Neither has a time, so the Kafka record's is used.
kafka:
  brokers: localhost:9092

monitors:
  seldon:
    predictions:
      topic: seldon-log
      where:
        $header.type: io.seldon.serving.inference.response
        $header.modelid: classifier
      id: $header.requestid
      score: data.ndarray[0][1]
    labels:
      topic: seldon-log
      where:
        $header.type: io.seldon.serving.feedback
        $header.modelid: classifier
      id: $header.requestid
      label: truth.data.ndarray[0]
      wait: 1h
      missing: unknown
    thresholds: [0.5]
