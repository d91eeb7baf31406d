"""Users' data: batches, labels, images and tables, and the one loop over a loader."""
