"""A simulated fraud model that drifts and recovers."""
