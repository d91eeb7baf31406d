"""Snapshots and histories, and the files that hold them."""
