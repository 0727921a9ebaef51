"""Intake, sketch and match. They take batches and return batches, and know nothing of Kafka."""
