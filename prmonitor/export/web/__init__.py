"""The HTTP listener, its JSON API and the page."""
