"""`driftline evaluate`: a stream's settings tried on the past, by the service's own engine.

a table ─┬─ sample ──▶ inference ─▶ Problem ─┐
a topic ─┴─ records ─────────────────────────┴─▶ Backtest ─▶ Evaluation ─▶ summary, plot, settings
"""
