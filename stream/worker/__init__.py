"""The worker: its loop, its scheduler, and one stage for each step."""
