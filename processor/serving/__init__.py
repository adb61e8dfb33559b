"""Predictions on request: the routes of `driftline serve`."""
