"""Pairs of columns: their AMI, their interactions, and those of a tree's node. `scan` drives all three."""
