"""The work folder: what the jobs leave for each other, and for a run that resumes."""

import dataclasses
import json
import uuid
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.training.tree import Node, Tree

START = "start.json"
PROGRESS = "model.json"
FINGERPRINT = "input.json"


@dataclasses.dataclass
class Start:
    """What the first job has found.

    Attributes:
        cuts: The features' `Boundaries`, as JSON.
        mean: Of the target.
        notes: Warnings for the user.
        pieces: Of each `Piece`, whether it is for training or validation, and its file name.
        known_categories: For each categorical feature, those that the model knows by name.
        integer_types: The Arrow type of each one whose categories are whole numbers.
    """

    cuts: str
    mean: float
    notes: list[str]
    pieces: list[tuple[str, str]]
    known_categories: dict[str, list[Any]]
    integer_types: dict[str, str]


@dataclasses.dataclass
class Progress:
    """The model so far.

    Attributes:
        settings: Those of the run, as JSON has them.
        input: The fingerprint of its data.
        mean: The prediction before any tree.
        trees: All that were grown.
        losses: After each, the mean loss of every dataset.
    """

    settings: dict[str, Any]
    input: str
    mean: float
    trees: list[Tree]
    losses: list[list[float]]


class Piece(NamedTuple):
    """Some rows of a dataset."""

    buckets: np.ndarray  # int16 [features, rows], with -1 for missing
    target: np.ndarray
    weights: np.ndarray | None  # None if all are 1


class WorkFolder:
    def __init__(self, model_path: str) -> None:
        self.path = f"{model_path}.work"

    def path_of(self, name: str) -> str:
        return storage.join(self.path, name)

    def read(self, name: str) -> Any:
        return json.loads(storage.read(self.path_of(name)))

    def write(self, name: str, content: Any) -> None:
        write_json(self.path_of(name), content)

    def read_progress(self) -> Progress:
        fields = self.read(PROGRESS)
        fields["trees"] = [[Node(**node) for node in tree] for tree in fields["trees"]]
        return Progress(**fields)

    def write_piece(self, table: pa.Table, dataset: str) -> tuple[str, str]:
        """Writes a piece. Only the names in `Start.pieces` are read, so a retry does no harm.

        The table has the buckets, the target, and the weights, which are int8 if all are 1.
        """
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        name = f"{dataset}-{uuid.uuid4().hex}.arrows"
        storage.write(self.path_of(name), sink.getvalue())
        return dataset, name


def read_piece(path: str) -> Piece:
    table = pa.ipc.open_stream(storage.read(path)).read_all()
    *buckets, target, weights = (column.to_numpy() for column in table.columns)
    return Piece(np.stack(buckets), target, weights if weights.dtype.kind == "f" else None)


def write_json(path: str, content: Any) -> None:
    """Dataclasses are written as objects."""
    text = json.dumps(content, allow_nan=False, ensure_ascii=False, default=vars)
    storage.write(path, text.encode())
