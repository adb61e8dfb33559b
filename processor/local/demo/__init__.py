"""Everything at once: a broker, two producers, the processor, and the views."""
