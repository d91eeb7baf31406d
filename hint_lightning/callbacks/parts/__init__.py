"""The parts that every callback has."""
