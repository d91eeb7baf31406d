"""What every method needs: safe access to a model, batches, ranks, results on disk and errors."""
