"""Sending rows to their children."""
