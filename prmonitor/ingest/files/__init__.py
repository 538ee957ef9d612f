"""Events from files and data frames, a chunk at a time."""
