"""The topics of one name, and what its workers record in them for each other."""
