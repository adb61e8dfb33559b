import pytest

from producers import DriftlineError


def with_labels(labels):
    return "a,y\n" + "".join(f"{row}.5,{label}\n" for row, label in enumerate(labels))


@pytest.mark.parametrize(
    ("labels", "task", "classes"),
    [
        ([0, 1, 1], "binary", None),
        ([1, -1], "binary", None),
        (["TRUE", "false"], "binary", None),
        ([1, 2, 2], "binary", [1, 2]),
        (["yes", "no"], "binary", ["no", "yes"]),
        (["1.0", "3.0", "2.0"], "multiclass", [1, 2, 3]),
        (["b", "a", "c"], "multiclass", ["a", "b", "c"]),
        ([0.5, 1.5, 2.5], "regression", None),
        (range(11), "regression", None),
    ],
)
def test_the_task_follows_from_the_targets_values(problem_of, labels, task, classes):
    keys = problem_of(with_labels(labels)).keys
    assert (keys["task"], keys.get("classes")) == (task, classes)


def test_numbers_taken_for_classes_are_announced_and_can_be_overruled(problem_of):
    assert "--task regression" in problem_of(with_labels([1, 2, 3])).notes[0]
    assert problem_of(with_labels([1, 2, 3]), task="regression").classes == ()


@pytest.mark.parametrize(
    ("labels", "task", "cause"),
    [
        (["a", "b"], "regression", "holds text"),
        ([1, 2, 3], "binary", "more than 2"),
        ([1, 1], None, "always 1"),
        (["", ""], None, "no values"),
        (["2024-01-01", "2024-01-02"], None, "dates"),
        ([f"name{n}" for n in range(1001)], None, "too many"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(problem_of, labels, task, cause):
    with pytest.raises(DriftlineError, match=cause):
        problem_of(with_labels(labels), task=task)


ORDERS = "id,day,code,blank,region,hour,y\n" + "".join(
    f"{n},2024-01-{n + 1:02},A-{n},,{'NESW'[n % 4]},{n % 3},{n}.5\n" for n in range(12)
)


def test_ids_dates_and_empty_columns_are_left_out_aloud(problem_of):
    problem = problem_of(ORDERS)
    assert problem.keys["features"] == ["region", "hour"]
    assert problem.keys["categorical"] == {"region": 4}
    for name in ("id", "day", "code", "blank"):
        assert any(f"{name!r} is left out" in note for note in problem.notes)


def test_the_user_can_make_any_column_categorical(problem_of):
    keys = problem_of(ORDERS, categorical=("hour", "code")).keys
    assert keys["categorical"] == {"code": 12, "region": 4, "hour": 3}
