"""Hierarchy files. `files.py` tells which form one has, and each other module reads one form into links."""
