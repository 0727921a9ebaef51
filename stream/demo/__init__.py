"""The demo: made-up ratings through the real steps."""
