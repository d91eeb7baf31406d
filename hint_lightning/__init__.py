"""Lightning callbacks that show concepts emerging in a network's neurons."""
