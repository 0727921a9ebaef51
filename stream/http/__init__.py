"""The HTTP server under the API and the probes."""
