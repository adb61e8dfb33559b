"""Trying Driftline on one machine: the demo, and Apache Kafka without Docker."""
