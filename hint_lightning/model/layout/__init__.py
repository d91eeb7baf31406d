"""Which layers a model has, and which axes of their outputs are neurons and positions."""
