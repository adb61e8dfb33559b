from processor.features.categories import CategoryCache


def test_values_that_are_equal_as_keys_keep_their_own_texts():
    cache = CategoryCache(lambda text: text, ["a", "b"])
    rows = [[1, 0], [True, False], [1.0, None]]
    texts = [("1", "0"), ("true", "false"), ("1", None)]
    assert cache.read(rows) == texts
    assert [cache.read([row])[0] for row in rows[::-1]] == texts[::-1]
