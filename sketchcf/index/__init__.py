"""Finding the users who overlap most with a given one."""
