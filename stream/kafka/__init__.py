"""The Kafka worker, which drives the three steps from topics."""
