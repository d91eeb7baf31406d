"""What everything else stands on: errors, options, devices and ranks."""
