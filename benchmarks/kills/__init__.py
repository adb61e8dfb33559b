"""Is every message learned exactly once, whatever befalls the workers, the brokers and the links?

    python -m benchmarks.kills [--faults 1000] [--nodes 3] [--workers 3] [--seed 0]

An application reads steady traffic and is mistreated meanwhile. Afterwards another reads the same
topics undisturbed, and a checker that knows nothing of the engine compares the two and the input.
"""
