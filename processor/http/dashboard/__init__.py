"""The browser's view of an application. It reads topics, and needs nothing from the processor."""

from processor.http.dashboard.server import DEFAULT_PORT, serve_dashboard

__all__ = ["DEFAULT_PORT", "serve_dashboard"]
