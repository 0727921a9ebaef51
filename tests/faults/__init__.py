"""Real workers on a real broker under faults. `python -m tests.faults --help` describes the long run."""
