"""The browser's view of an application. It reads topics, and needs nothing from the processor."""
