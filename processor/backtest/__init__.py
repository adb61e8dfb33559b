"""Test-then-train on a table file, through the engine."""
