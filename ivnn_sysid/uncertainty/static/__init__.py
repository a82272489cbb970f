"""The band of the static interval network."""
