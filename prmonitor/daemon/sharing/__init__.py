"""Which of a daemon's monitors share a join, and how that changes.

Monitors that read alike and begin together are a group: one position in Kafka, one decoding and
one join. Those with the same spec share their counts too. Whoever stops reading alike gets a copy
of the join, and whoever began apart is merged into the group once both hold the same predictions.
"""
