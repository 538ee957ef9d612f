"""Several replicas as one daemon. docs/cluster.md describes the topics and the order of commits."""
