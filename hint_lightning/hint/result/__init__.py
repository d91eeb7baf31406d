"""One layer's result, and how it is stored."""
