"""JSON in batches: tokens, a scanner for one level, and a tree that follows paths."""
