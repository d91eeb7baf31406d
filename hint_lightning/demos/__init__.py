"""The runs behind ``hint-lightning demo``, one per method."""
