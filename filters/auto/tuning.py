"""Every choice that `AutoLearner` makes for all streams alike.

Numbers and real labels are standardised, so a variance here is a share of the label's. For classes
it is multiplied by `logit_variance`. A drift is a standard deviation for each labelled row.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Member:
    """One of the filters whose forecasts are blended."""

    name: str
    prior: float
    """The variance of each dense weight before any data."""
    drift: float = 0.0
    """Of each dense weight."""
    level_drift: float = 0.0
    """Of the intercept."""
    keeps: float | None = None
    """The share of a cell's evidence that outlasts its next update. None: it has no cells."""
    remembers: bool = True
    """Whether it sees the label memory."""
    logarithms: bool = False
    """Whether it sees numbers that keep away from zero on a logarithmic scale."""
    multiplies: bool = False
    """Whether its effects multiply (a log link), which suits labels that are never negative."""


# Those with cells come first, and the last has the hidden units. The first one is the plainest:
# its errors are remembered and its effects reported.
AMOUNT_MEMBERS = (
    Member("steady effects", 0.01, keeps=1.0, remembers=False),
    Member("recent effects", 0.1, 0.0, 0.001, keeps=0.995),
    Member("multiplied effects", 0.03, 0.0003, 0.003, 0.999, logarithms=True, multiplies=True),
    Member("drifting line", 1.0, 0.003, 0.01),
    Member("network", 0.1, 0.0003, 0.001, logarithms=True),
)
CLASS_MEMBERS = (
    Member("steady effects", 0.01, keeps=1.0, remembers=False),
    Member("recent effects", 0.1, 0.0, 0.001, keeps=0.995),
    Member("steady line", 0.3, remembers=False, logarithms=True),
    Member("drifting line", 1.0, 0.03, 0.1),
    Member("network", 0.1, 0.0003, 0.001),
)


@dataclass(frozen=True)
class Tuning:
    settle: int = 256
    """The rows after which a scale stands still."""
    logit_variance: float = 4.0
    """A standardised label is about 1 in size, but a confident logit is larger."""
    noise_rate: float = 0.005
    """How fast an estimate of noise forgets."""

    crosses: int = 64
    """How many terms cross two to four fields."""
    search_every: int = 32
    """The labels after which a young model tries a new cross."""
    merit_rate: float = 0.001
    """How fast the record of a cross's gains forgets."""
    main_variance: float = 0.4
    """What the terms of single fields share at first."""
    cross_variance: float = 0.12
    """What the crosses share at first."""
    token_variance: float = 0.3
    """That of a word's effect at first."""
    prior_rate: float = 0.7
    """Adagrad's step for the logarithm of a term's prior variance."""
    most_curves: int = 48
    """With more numbers than this, each gets one set of bins in place of its curves."""

    most_dense: int = 512
    """Further numbers share the dense columns."""
    most_usual: int = 16
    """Of this many numbers, a series remembers the usual values."""
    remembers_classes: bool = True
    """Whether members see the label memory among three classes or more. In format 2 none did."""
    hidden: int = 12
    """The network's units."""
    most_hidden_inputs: int = 40
    """Further inputs of the network share columns."""

    neighbours: int = 1024
    """How many of the latest rows are searched for similar ones."""
    wide: int = 96
    """With more fields than this, half as many are."""
    metric_rate: float = 0.5
    """Adagrad's step for the logarithm of a field's weight in the distance between rows."""

    sample: int = 256
    """How many rows are kept for explanations to compare with. Fewer if rows are wide."""

    blend_prior: float = 0.05
    """The variance of an expert's weight at first."""
    blend_drifts: tuple[tuple[float, float], ...] = (
        (0.0, 0.0),
        (0.01, 0.003),
        (0.01, 0.03),
        (0.1, 0.15),
    )
    """Of the weights and of the level, in each copy of the blend."""

    cell_slots: tuple[int, ...] = (2**16, 2**19)
    """The sizes through which the table of cells grows."""
    memory_slots: tuple[int, ...] = (2**15, 2**19)
    """Those of the label memory, where there are series."""
    most_table_bytes: int = 40 * 2**20
    """With many classes a slot is large, and a table stops growing short of this."""
    seed: int = 0
    """For the choice of crosses and the network's first weights."""


# For one of many models.
SMALL = Tuning(
    sample=128, cell_slots=(2**12, 2**16), memory_slots=(2**9, 2**15), most_table_bytes=2 * 2**20
)
