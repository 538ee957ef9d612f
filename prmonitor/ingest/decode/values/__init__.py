"""A column as ids, numbers, times or categories."""
