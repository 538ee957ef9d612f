"""What is measured. A scenario takes a Bench and yields rows of the table."""
