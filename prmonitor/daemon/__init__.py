"""The daemon: wiring of a source, monitors, alert rules, state and exporters."""
