"""The neurons behind one concept in several layers, and the edges between them."""
