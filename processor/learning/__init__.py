"""From a stream's parts to compiled code, and from its numbers to what is said of a model."""
