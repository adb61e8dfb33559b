"""Seeded synthetic streams. Each entry of `STREAMS` is a `driftline produce` command."""

from producers.synthetic.base import SyntheticStream
from producers.synthetic.blog import LinearStream, MoonsStream

__all__ = ["STREAMS", "LinearStream", "MoonsStream", "SyntheticStream"]

STREAMS: dict[str, type[SyntheticStream]] = {
    "linear": LinearStream,
    "moons": MoonsStream,
}
