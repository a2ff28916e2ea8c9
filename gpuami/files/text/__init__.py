"""Text as people write it: its lines, its layout, and the numbers, dates and words in its cells."""
