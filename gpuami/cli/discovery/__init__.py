"""The commands that list columns, or pairs of them."""
