"""The service around the library: decoding, storage, the three steps, Kafka, files and HTTP."""
