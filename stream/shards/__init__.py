"""What a worker has to do with the other shards, all through Kafka."""
