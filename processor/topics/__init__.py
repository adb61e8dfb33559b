"""An application's Kafka topics, and the ways to read them that workers and commands share."""
