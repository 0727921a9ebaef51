"""The parts of the match step: what was published, who may enter a list, and what waits."""
