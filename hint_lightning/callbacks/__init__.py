"""One thin Lightning callback per method."""
