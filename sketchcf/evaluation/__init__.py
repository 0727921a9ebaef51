"""How much accuracy sketches of each size cost on given ratings. Start with `run.evaluate`."""
