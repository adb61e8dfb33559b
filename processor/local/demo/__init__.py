"""Everything at once: a broker, four simulated streams, the processor, and the views."""
