"""A run's position in its data, and whether that data is still the same."""
