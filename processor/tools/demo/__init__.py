"""Everything at once: a broker, two producers, the processor, and the views."""

from processor.tools.demo.show import run_demo

__all__ = ["run_demo"]
