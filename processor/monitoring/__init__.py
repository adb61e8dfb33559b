"""Watching an application: its recent reports, in a browser or a terminal."""
