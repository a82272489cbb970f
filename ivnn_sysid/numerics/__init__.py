"""Numerical tools, one of each."""
