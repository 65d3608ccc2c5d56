"""`lit-aug doctor`."""
