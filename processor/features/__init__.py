"""The kinds of field. Their names are stored with models. See `processor.parts.Feature`."""

from processor.features.categories import Categories
from processor.features.numbers import Numbers
from processor.parts import Feature

FEATURES: dict[str, type[Feature]] = {
    "number": Numbers,
    "category": Categories,
}
UNCLAIMED = "number"  # the kind of any field that no other claims
