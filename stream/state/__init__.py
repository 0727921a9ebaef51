"""A state directory: sketches in RocksDB, and the population in memory that mirrors them."""
