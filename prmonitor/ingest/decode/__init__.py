"""From messages and table rows to predictions and labels."""
