"""What a stream remembers: a local key-value store, its changelog, and the stored formats."""
