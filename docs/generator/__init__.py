"""Writes the manual's reference from the descriptions in the code.

A page says where a list belongs with two comments, `<!-- generated: NAME -->` and `<!-- end -->`.
All that stands between them is replaced, and the rest of the page is left as it was written.
"""

import re
from pathlib import Path

from docs.generator import commands, messages, metrics, settings

REFERENCE = Path(__file__).parents[1] / "reference"
_PLACE = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    lists = settings.lists() | messages.lists() | commands.lists() | metrics.lists()

    def fill(place: re.Match[str]) -> str:
        return f"{place[1]}\n{lists.pop(place[2])}\n\n{place[3]}"

    texts = {page: _PLACE.sub(fill, page.read_text("utf-8")) for page in REFERENCE.glob("*.md")}
    if lists:
        raise LookupError(f"no page has a place for {', '.join(lists)}")
    return texts
