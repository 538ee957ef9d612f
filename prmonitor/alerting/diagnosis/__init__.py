"""Why an alert fired, what to do about it, and how that is worded."""
