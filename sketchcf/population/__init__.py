"""Who is stored, with the index and the totals for each item."""
