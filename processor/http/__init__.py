"""The one web server, and what it serves: a worker's monitoring routes and the dashboard."""
