"""Columns of IDs, ratings and times, and the checks on them."""
