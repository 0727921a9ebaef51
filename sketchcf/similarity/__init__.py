"""Overlap, rank correlation and their intervals, for given pairs of users."""
