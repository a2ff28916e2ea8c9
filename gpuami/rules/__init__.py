"""The statistics, one lane at a time. Every device runs this same source."""
