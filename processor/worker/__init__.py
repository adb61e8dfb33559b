"""`driftline run`: a member of the consumer group, its transactions and its restores."""
