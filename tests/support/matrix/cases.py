"""Logical rows, and the buckets that they must get. Nothing here uses the package."""

import dataclasses
import datetime
import functools
import math
import random
import struct
import zoneinfo

NUM_BUCKETS = 12  # more than any feature has values, so each value has a bucket to itself
SCALED = {"z": "z_score", "u": "zero_one"}  # copies of the first feature
_OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
_NARROW = [-0.1, 0.1, 0.2, 0.3, 0.7, 1.1, None]
LABELS = {
    "integers": [7, 12, -3, None],
    "long integers": [2**62 + 1, 2**62 + 2, 5],
    "fractions": [0.5, 1.25, 2.0, 1e-05, None],
    "digits": ["1", "2", "30"],
    "digits and a word": ["1", "2", "U", None],
    "zip codes": ["10001", "02134", "2134"],
    "versions": ["1.1", "1.10", "3.9", "+7", "7"],
    "dates": [datetime.date(2024, 2, 29), datetime.date(1969, 12, 31), None],
    "zoned times": [datetime.datetime(2024, month, 1, 0, 30, tzinfo=_OSLO) for month in (1, 7)],
    "durations": [datetime.timedelta(seconds=90), datetime.timedelta(days=1, milliseconds=500)],
    "booleans": [True, False, None],
    "formulas": ["@bob", "=1+1", "-x", 'a,"b"'],
}


@dataclasses.dataclass(frozen=True)
class Case:
    """Rows with a key and a categorical column `c`, whose values are both of one kind."""

    kind: str
    key: str = "k"
    weight: str | None = None
    tails: float | None = None
    shape: str = "flat"  # or "lists", or "nested"

    def __str__(self):
        return "-".join(filter(None, [self.kind, self.key, self.weight, self.shape]))

    @property
    def features(self):
        return ["data[value]" if self.shape == "nested" else "x", "narrow", "c", *SCALED]

    @property
    def encode(self):
        return dict.fromkeys(self.features, "bucket") | SCALED

    @property
    def options(self):
        special = {name: [-999] for name in (self.features[0], *SCALED)} | {"narrow": [-0.1]}
        return {
            "columns": self.features,
            "categorical": "c",
            "special": special,
            "weight": self.weight,
        }

    @functools.cached_property
    def rows(self):
        """By flat names. Each key has other values, and another order of its categories."""
        rng = random.Random(str(self))
        labels = LABELS[self.kind]
        number_name = self.features[0]
        rows = []
        for shift, key in enumerate(labels):
            shuffled = rng.sample(labels, len(labels))
            categories = [label for rank, label in enumerate(shuffled) for _ in range(4 * rank + 4)]
            numbers = [-999.0, None, *(2.5 * shift + step for step in range(5))]
            for i, category in enumerate(categories):
                row = {
                    self.key: key,
                    number_name: numbers[i % len(numbers)],
                    "narrow": _NARROW[(i + shift) % len(_NARROW)],
                    "c": category,
                    "w": _as_float32(1 + rng.random()),
                    "part": i % 2,
                }
                if self.shape == "lists":
                    row["x"] = [None, [], [row["x"]], [row["x"], numbers[-1]]][i % 4]
                    row["c"] = [None, [], [category], [category, category]][i % 4]
                rows.append({"id": len(rows)} | row | dict.fromkeys(SCALED, row[number_name]))
        return rows

    def buckets(self, fitted_on_float32, served_as_float32, width_is_known=True):
        """For each feature, the bucket of each row, or its scaled value.

        Args:
            fitted_on_float32: Whether `narrow` was a float32 in the fit.
            served_as_float32: Whether it has been one on its way to being served.
            width_is_known: Whether it still is, and has not been widened again.
        """
        fitted = _as_float32 if fitted_on_float32 else float
        served = _as_float32 if fitted_on_float32 or served_as_float32 else float
        is_narrow = fitted_on_float32 or (served_as_float32 and width_is_known)
        special = served(-0.1) if is_narrow else -0.1
        by_feature = {name: [] for name in self.features}
        for row in self.rows:
            alike = [other for other in self.rows if other[self.key] == row[self.key]]
            for name, buckets in by_feature.items():
                if name == "c":
                    bucket_of = self._ranks_of_categories(alike).get
                elif name in SCALED:
                    bucket_of = self._scaler(alike, name)
                elif name == "narrow":
                    values = {
                        fitted(each[name]) for each in alike if each[name] not in (None, -0.1)
                    }
                    bucket_of = functools.partial(_bucket, values, special, served)
                else:
                    values = {x for each in alike for x in _items(each[name])} - {None, -999}
                    bucket_of = functools.partial(_bucket, values, -999, float)
                cell = row[name]
                buckets.append(
                    list(map(bucket_of, cell)) if type(cell) is list else bucket_of(cell)
                )
        return by_feature

    def _scaler(self, rows, name):
        pairs = [(x, row.get(self.weight, 1)) for row in rows for x in _items(row[name])]
        pairs = [(x, weight) for x, weight in pairs if x not in (None, -999)]
        if SCALED[name] == "zero_one":
            origin, _ = min(pairs)
            width = max(pairs)[0] - origin
        else:
            total = math.fsum(weight for _, weight in pairs)
            origin = math.fsum(x * weight for x, weight in pairs) / total
            width = math.sqrt(math.fsum((x - origin) ** 2 * weight for x, weight in pairs) / total)
        return lambda x: None if x in (None, -999) else _Near((x - origin) / width)

    def _ranks_of_categories(self, rows):
        weights = {}
        for row in rows:
            for category in _items(row["c"]):
                weights[category] = weights.get(category, 0) + row.get(self.weight, 1)
        weights.pop(None, None)
        assert len(set(weights.values())) == len(weights), "a tie would leave the order open"
        heaviest_first = sorted(weights, key=weights.get, reverse=True)
        return {category: rank for rank, category in enumerate(heaviest_first)}


class _Near(float):
    """A number whose last digits depend on the order of the rows."""

    def __eq__(self, other):
        return other is not None and abs(self - other) < 1e-13


def _items(cell):
    return cell if type(cell) is list else [cell]


def _as_float32(x):
    [nearest] = struct.unpack("f", struct.pack("f", x))
    return nearest


def _bucket(fitted_values, special, as_served, x):
    if x is None:
        return None
    if as_served(x) == special:
        return len(fitted_values)
    return sum(boundary <= as_served(x) for boundary in sorted(fitted_values)[1:])


CASES = [
    Case("integers", key="count", weight="w"),
    Case("long integers"),
    Case("fractions", tails=0.01),
    Case("digits", key="type", weight="w", tails=0.05),
    Case("digits and a word", key="feature"),
    Case("zip codes", key="summary"),
    Case("versions", weight="w"),
    Case("dates", key="min"),
    Case("zoned times", weight="w"),
    Case("durations"),
    Case("booleans", key="missing"),
    Case("formulas", weight="w"),
    Case("digits and a word", shape="lists"),
    Case("integers", shape="lists", weight="w"),
    Case("versions", key="data[tags][url]", shape="nested"),
    Case("integers", key="data[tags][code]", shape="nested", weight="w"),
]
