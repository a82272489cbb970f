"""From data to systems."""
