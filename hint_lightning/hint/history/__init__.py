"""Results over time, and across runs."""
