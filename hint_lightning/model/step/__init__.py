"""Read the user's own validation step, match its rows to the images, and check a replay against it."""
