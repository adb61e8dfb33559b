"""What only a stream's state topic tells: its settings, keys, series, entities and waiting events.

A `Follower` reads that topic into a temporary store, so memory holds only what is searched.
"""
