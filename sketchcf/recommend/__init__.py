"""Predictions, recommendations and lookalikes, from the population."""
