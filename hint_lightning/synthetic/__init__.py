"""Generated data sets with known answers, and small models for them.

Each module's ``__all__`` lists its public names, which the manual's examples use.
"""
