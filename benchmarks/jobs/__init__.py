"""Each job takes a `Bench` and yields the rows that it measured."""
