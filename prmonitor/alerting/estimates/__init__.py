"""Precision and recall inferred from scores, before the labels arrive."""
