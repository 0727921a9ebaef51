"""Kafka's clients: the cluster, readers, groups, transactions and topics."""
