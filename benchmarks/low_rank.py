"""How does the low-rank belief scale, and does it learn faster than Adam?

python -m benchmarks.low_rank [--orders 2]
"""

from processor import compute

compute.configure()

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import typer
from jax.example_libraries import optimizers
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import cpu_seconds
from filters import Learner, State
from processor.learning.kernel import compiler_options

WIDTHS = (100, 300, 1000, 3000)  # with 98 hidden units, each has about 100 parameters a feature
MESSAGES, ROUNDS = 10, 5
HIDDEN = (32,)
CLASSES = 10
OTHER_RANKS = (2,)
LEARNING_RATES = (0.001, 0.003, 0.01, 0.03, 0.1)


def _prequential(learner: Learner, state: State, x: Any, y: Any) -> tuple[State, jax.Array]:
    """The last state and each row's NLL, with one row to a message."""

    def step(state: State, message: tuple[jax.Array, jax.Array]) -> tuple[State, jax.Array]:
        served = learner.forecast(state, message[0])
        return learner.learn(state, *message, served=served)[0], served.nll(message[1])[0]

    return jax.lax.scan(step, state, (x[:, None], y[:, None]))


def _compiled(learner: Learner) -> Any:
    """As the engine compiles it for one-row messages."""
    options = compiler_options(learner.parameters, padded=1)
    return jax.jit(partial(_prequential, learner), compiler_options=options)


def _messages(learner: Learner) -> tuple[Callable[[], object], int]:
    """A call that learns from `MESSAGES` messages, and all the bytes that it holds."""
    x = np.random.default_rng(0).normal(size=(MESSAGES, learner.features))
    arguments = (learner.init(), x, np.tanh(x[:, 0]))
    run = _compiled(learner).lower(*arguments).compile()
    memory: Any = run.memory_analysis()
    held = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
    return lambda: jax.block_until_ready(run(*arguments)), held


def _plain_passes(size: int) -> Callable[[], object]:
    """Work that is linear beyond doubt, to show what the caches do to it."""
    array = np.ones(size // 8)
    return lambda: [np.negative(array, out=array) for _ in range(MESSAGES)]


def scaling() -> None:
    sizes, contenders = [], []
    for features in WIDTHS:
        learner = partial(Learner, "regression", features, hidden=[98])
        bank, held = _messages(learner())
        sizes.append((learner().parameters, held / 1e6))
        contenders += _messages(learner(q=0.01))[0], bank, _plain_passes(held)
    milliseconds = 1e3 * cpu_seconds(contenders, ROUNDS).min(axis=0) / MESSAGES
    table = np.hstack([sizes, milliseconds.reshape(len(WIDTHS), -1)])
    print('| parameters | working memory | fixed q | q = "auto" | a NumPy pass over that memory |')
    print("|---" * 5 + "|")
    formats = ("{:,.0f}", "{:.0f} MB", "{:.1f} ms", "{:.1f} ms", "{:.2f} ms")
    for row in table:
        cells = zip(formats, row, row / table[0], strict=True)
        print("|", " | ".join(f"{form.format(x)} ({times:.1f}×)" for form, x, times in cells), "|")


def _adam_on_the_same_network(learner: Learner, x: Any, y: Any, rate: Any) -> jax.Array:
    init, update, weights = optimizers.adam(rate)

    def loss(theta: jax.Array, row: jax.Array, label: jax.Array) -> jax.Array:
        return -jax.nn.log_softmax(learner.model(theta, row[None])[0])[label]

    def step(state: Any, example: tuple[jax.Array, ...]) -> tuple[Any, jax.Array]:
        count, row, label = example
        nll, gradient = jax.value_and_grad(loss)(weights(state), row, label)
        return update(count, gradient, state), nll

    return jax.lax.scan(step, init(learner.model.initial()), (jnp.arange(len(y)), x, y))[1].mean()


def _adam_in_scikit_learn(x: np.ndarray, y: np.ndarray, rate: float) -> float:
    network = MLPClassifier(HIDDEN, "tanh", learning_rate_init=rate, random_state=0)
    network.partial_fit(x[:1], y[:1], classes=range(CLASSES))
    shares = [1 / CLASSES]
    for row, label in zip(x[1:], y[1:], strict=True):
        shares.append(network.predict_proba([row])[0, label])
        network.partial_fit([row], [label])
    return -np.log(np.maximum(shares, 1e-6)).mean()


def _best_of_sweep(
    train: Callable[..., Any], x: np.ndarray, y: np.ndarray, orders: list[np.ndarray]
) -> tuple[float, str]:
    """Adam gets hindsight: inputs scaled by the whole set, and its best rate and scaling."""
    inputs = {
        "standardised": StandardScaler().fit_transform(x).clip(-5, 5),
        "centred": (x - x.mean(0)) / x.std(),
    }
    return min(
        (np.mean([train(inputs[name][at], y[at], rate) for at in orders]), f"{name}, rate {rate}")
        for name, rate in product(inputs, LEARNING_RATES)
    )


def _driftline(learner: Learner, x: np.ndarray, y: np.ndarray, orders: list[np.ndarray]) -> float:
    run = _compiled(learner)
    return float(np.mean([run(learner.init(), x[at], y[at].astype(float))[1] for at in orders]))


def digits(shuffles: int) -> None:
    x, y = load_digits(return_X_y=True)
    orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(shuffles)]
    learner = partial(Learner, "multiclass", x.shape[1], classes=CLASSES, hidden=HIDDEN)
    default = _driftline(learner(), x, y, orders)
    print("| learner | log loss | against the default |\n|---|---|---|")
    _print_row(f"Driftline's default, {learner().parameters:,} parameters", default, default)
    peers: dict[str, Callable[..., Any]] = {
        "Adam on the same network": jax.jit(partial(_adam_on_the_same_network, learner())),
        "Adam in scikit-learn's MLPClassifier": _adam_in_scikit_learn,
    }
    for name, train in peers.items():
        loss, choice = _best_of_sweep(train, x, y, orders)
        _print_row(f"{name} ({choice})", loss, default)
    for rank in OTHER_RANKS:
        _print_row(f"Driftline, rank {rank}", _driftline(learner(rank=rank), x, y, orders), default)


def _print_row(name: str, loss: float, default: float) -> None:
    print(f"| {name} | {loss:.3f} | {loss / default:.2f}× |", flush=True)


def main(orders: int = 2) -> None:
    scaling()
    print()
    digits(orders)


if __name__ == "__main__":
    typer.run(main)
