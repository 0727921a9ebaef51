"""Queries over HTTP: the server in a worker or in `sketchcf serve`, and its client."""
