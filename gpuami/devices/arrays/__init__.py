"""A level's stages as array operations, which run on NumPy and on CuPy alike."""
