"""What the `bench` and `compare` commands measure."""
