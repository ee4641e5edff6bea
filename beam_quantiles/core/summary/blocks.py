"""Divides summaries into blocks of features, so that no pipeline element grows with the table's width."""

from collections.abc import Iterable, Iterator

import numpy as np

from beam_quantiles.core.summary.features import SLOTS, FeatureSummaries, slot_of

_WIDTH = 64


class Blocks:
    """Gives each feature a block by its name alone, so that every worker agrees.

    Columns that are `known` when the pipeline is built fill blocks 0, 1, ... in order, so a narrow table is one
    block. Others go by their slot to blocks -1, -2, ..., or to block 0 if not to be `spread`.
    """

    def __init__(self, known: Iterable[str], spread: bool = True) -> None:
        self._known = {name: position // _WIDTH for position, name in enumerate(known)}
        self._spread = spread

    @property
    def single(self) -> bool:
        return not self._spread and len(self._known) <= _WIDTH

    def of(self, name: str) -> int:
        return self._known.get(name, -1 - slot_of(name) if self._spread else 0)

    def split(self, summaries: FeatureSummaries) -> Iterator[tuple[tuple[str, int], FeatureSummaries]]:
        """Takes the summaries apart, by key and block. They are empty afterwards."""
        options = summaries._options()
        # A sparse feature may be stored only in other rows than these, but needs to know of these too.
        counted = dict.fromkeys(range(-SLOTS, 0) if self._spread else [0]) if summaries._counts_rows else {}
        while summaries._groups:
            key, group = summaries._groups.popitem()
            rows = summaries._rows.pop(key, None)
            members: dict[int, list[str]] = {block: [] for block in counted}
            for name in [*group, *summaries._text]:
                members.setdefault(self.of(name), []).append(name)
            for block, names in members.items():
                options["columns"] = summaries.columns and names
                part = FeatureSummaries(**options)
                part._groups = {key: {name: group[name] for name in names if name in group}}
                part._text = {name: summaries._text[name] for name in names if name in summaries._text}
                if rows is not None and block in counted:
                    part._rows = {key: rows * (np.arange(SLOTS) == -1 - block)[:, None] if self._spread else rows}
                yield (key, block), part
