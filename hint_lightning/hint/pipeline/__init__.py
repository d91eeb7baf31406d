"""From options and batches to evidence, and from evidence to results."""
