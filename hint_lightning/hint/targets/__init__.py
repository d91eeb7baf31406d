"""The kinds of label. Each says which class holds at which position."""
