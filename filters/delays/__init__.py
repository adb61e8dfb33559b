"""How long labels take, and what the silence of a waiting event therefore says.

`hazards` estimates the delays from waits of which many are not over. `pace` and `strata` find how
they differ between rows, and `law` turns all that into the ages at which to act. It is in NumPy,
since it runs now and then on a sample, and not for each row. The equations are in
docs/concepts/methods.md.
"""

from filters.delays.hazards import SILENT, Waits
from filters.delays.law import Law, estimate

__all__ = ["SILENT", "Law", "Waits", "estimate"]
