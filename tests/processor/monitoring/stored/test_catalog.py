import tracemalloc

from processor.monitoring.stored.catalog import Catalog


def test_memory_stays_within_the_budget_and_the_latest_stay():
    budget = 1 << 20
    catalog = Catalog(budget, lambda name, _: name[1])
    tracemalloc.start()
    try:
        for n in range(10_000):
            catalog.put((None, f"{'é' * (n % 100)}{n}"), (n / 3, n / 5, n / 7))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert budget / 2 < held < budget
    assert next(catalog.items())[0][1].endswith("9999")
    assert catalog.get((None, "0")) is None
