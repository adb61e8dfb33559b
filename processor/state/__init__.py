"""The stored formats: the entries of a state topic, and export files."""

from processor.state.exports import load_model, read_models, write_models

__all__ = ["load_model", "read_models", "write_models"]
