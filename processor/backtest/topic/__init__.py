"""A topic as the source of a backtest: its records, and a sample of them to infer settings."""
