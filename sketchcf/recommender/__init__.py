"""Predicting ratings and recommending items, from the profiles."""
