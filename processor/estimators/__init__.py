"""The values of a stream's `model`. See `processor.parts.Estimator`."""

from processor.estimators.auto import Auto
from processor.estimators.filter_bank import FilterBank
from processor.parts import Estimator

ESTIMATORS: dict[str, type[Estimator]] = {
    "filter": FilterBank,
    "auto": Auto,
}
