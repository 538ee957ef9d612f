"""Whether labels are still to come, and so when predictions settle."""
