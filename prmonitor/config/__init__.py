"""The config file: its model, and loading with located errors."""
