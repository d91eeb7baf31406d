"""What ``hint-lightning demo`` runs: one module for each method."""
