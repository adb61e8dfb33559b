"""Labels of 0 or more, such as sales or claims. Their forecasts are never negative.

The maths is in `filters.tasks.count`. Labels are read, and forecasts answered, as for any amount.
"""

from typing import ClassVar, final

from processor.tasks.numbers import LABEL_ARRAYS, NumberTask


@final
class Count(NumberTask):
    least = 0.0
    example_labels = (1, 12)
    arrays = LABEL_ARRAYS | {"dispersion.evidence": "evidence", "interval_width": "width"}
    forecast_arrays: ClassVar = {
        "forecast.dispersion": "dispersion",
        "forecast.lower": "lower",
        "forecast.mean": "mean",
        "forecast.member_dispersion": "member_dispersion",
        "forecast.member_mean": "member_mean",
        "forecast.std": "std",
        "forecast.step": "step",
        "forecast.upper": "upper",
    }
