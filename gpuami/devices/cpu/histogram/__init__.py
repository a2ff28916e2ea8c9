"""Counting nodes' rows by code and class."""
