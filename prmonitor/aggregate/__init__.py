"""Counts over the join's changes, and the ratios that follow from them."""
