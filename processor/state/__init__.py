"""What a stream remembers in each partition, as tables and timers in a store."""
