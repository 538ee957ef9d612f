"""One report, and the outputs that render it."""
