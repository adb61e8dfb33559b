import numpy as np
import pytest

from processor.backtest.inference import infer_problem
from producers.tables import TableOptions


@pytest.fixture
def problem_of(tmp_path):
    def problem_of(text, task=None, **options):
        (path := tmp_path / "Shop Sales.csv").write_text(text)
        return infer_problem(path, TableOptions(**{"target": "y"} | options), task)

    return problem_of


@pytest.fixture(scope="session")
def sales():
    """300 rows of two shops, with a gap among the features and every fiftieth label missing."""
    random = np.random.default_rng(0)
    lines = ["shop,a,b,y"]
    for row in range(300):
        shop, slope = [("north", 2), ("south", -3), ("south", -3)][row % 3]
        a, b, noise = random.normal(size=3)
        label = "" if row % 50 == 7 else slope * a + b + 0.1 * noise
        lines.append(f"{shop},{a},{'' if row == 20 else b},{label}")
    return "\n".join(lines)
