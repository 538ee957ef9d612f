"""The same job on other tools. Each runs in its own process and imports nothing of prmonitor."""
