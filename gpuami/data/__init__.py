"""Arrays and frames to numbers, and numbers to codes."""
