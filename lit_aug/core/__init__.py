"""Random keys, batch roles, argument checks and errors."""
