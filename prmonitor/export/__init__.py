"""Metrics, notifications, the page and reports."""
