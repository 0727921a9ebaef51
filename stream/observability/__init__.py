"""Logs, metrics, probes and progress bars."""
