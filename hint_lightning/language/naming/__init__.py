"""Names for neurons, in words."""
