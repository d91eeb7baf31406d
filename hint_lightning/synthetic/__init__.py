"""Generated data sets with known answers, and small models for them."""
