"""Looking after a deployment from outside, through Kafka alone."""
