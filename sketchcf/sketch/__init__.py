"""What is kept for each user: hashing, updating, and the stored record."""
