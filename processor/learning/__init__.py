"""A stream's models: how settings become a compiled program, and what is said about a model."""
