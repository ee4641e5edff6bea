"""`Settings`: all that a model depends on, but for its number of trees."""

import dataclasses
import os

from beam_quantiles import storage
from beam_quantiles.errors import UsageError, check_integer

LOSSES = ("squared", "logistic")


@dataclasses.dataclass
class Settings:
    """What is trained. `docs/guides/boosted-trees.md` has XGBoost's name for each.

    Attributes:
        input: A file, folder or glob.
        target: The column to predict. Of two words, such as no and yes, the greater counts as 1.
        output: The model's path. The work folder is beside it, as `OUTPUT.work`.
        columns: The features; by default all numeric columns.
        categorical: Features of categories.
        weight: The column of row weights.
        loss: "squared" or "logistic".
        validation: Held-out data, whose loss is measured too.

    Example:
        settings = Settings(input="flights.csv", target="arr_delay", output="model.json", depth=4)
    """

    input: str
    target: str
    output: str
    columns: list[str] | None = None
    categorical: list[str] = dataclasses.field(default_factory=list)
    weight: str | None = None
    loss: str = "squared"
    validation: str | None = None
    depth: int = 6
    num_buckets: int = 256
    learning_rate: float = 0.3
    l1: float = 0.0
    l2: float = 1.0
    tree_complexity: float = 0.0
    min_child_weight: float = 1.0

    def __post_init__(self) -> None:
        if self.loss not in LOSSES:
            raise UsageError(f"loss must be one of {LOSSES}, not {self.loss!r}")
        # Nodes and buckets are numbered in 16 bits.
        check_integer("depth", self.depth, 1, limit=12)
        check_integer("num_buckets", self.num_buckets, 2, limit=2**15 - 1)
        self.output = storage.absolute(self.output)
        if os.path.realpath(self.output) in map(os.path.realpath, self.datasets.values()):
            raise UsageError("the output would overwrite an input")

    @property
    def datasets(self) -> dict[str, str]:
        """The paths of "training" and, if there is one, "validation"."""
        if self.validation:
            return {"training": self.input, "validation": self.validation}
        return {"training": self.input}
