"""From histograms to the best split of each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.errors import UsageError, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.trees import chance, gain
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Shape
from beam_quantiles.trees.splits import Side, Split, ranked

Monotonic = str | Mapping[Any, str | None] | None  # for all features, or for each
DIRECTIONS = {"increasing": 1, "decreasing": -1, None: 0}
_AFTER_ALL = 2**62  # a bucket
_SUMS_AT_ONCE = 1 << 17  # so that the scan's arrays stay in the cache


class Subjects(NamedTuple):
    """What some histograms are of. Each array has an entry for each histogram."""

    nodes: np.ndarray
    features: np.ndarray  # numbers, which mean something only to whoever labels them
    positions: np.ndarray  # of the features, which break ties
    is_categorical: np.ndarray
    directions: np.ndarray  # 1 where the leaves must rise from left to right, -1 fall, 0 either
    products: np.ndarray  # of the node; see `Rows.products`

    def take(self, owners: np.ndarray | slice) -> "Subjects":
        return Subjects(*(column[owners] for column in self))


class Label(NamedTuple):
    """What users call a feature, and the place where it is cut."""

    feature: Any
    type: str
    threshold: Any  # the boundary after the last left bucket, if there is one
    categories: list[list[Any]] | None  # of each bucket, if they are known


Labeller = Callable[[np.ndarray, np.ndarray], Sequence[Label]]  # of features and last left buckets


class Candidates(NamedTuple):
    """Every possible split. Each array starts [listed bucket, whether the missing go left]."""

    left: np.ndarray  # sums
    right: np.ndarray
    gain: np.ndarray  # -inf where it is not allowed
    rounding: np.ndarray  # how far off the gain may be


def check_monotonic(monotonic: Monotonic) -> Monotonic:
    by_feature = dict(monotonic) if isinstance(monotonic, Mapping) else None
    for word in [monotonic] if by_feature is None else by_feature.values():
        if not isinstance(word, str | None) or word not in DIRECTIONS:
            raise UsageError(f"monotonic must be 'increasing' or 'decreasing', not {word!r}")
    return monotonic if by_feature is None else by_feature


def directions_of(
    monotonic: Monotonic,
    is_categorical: np.ndarray,
    is_named: Callable[[Any], np.ndarray],
) -> np.ndarray:
    """For some features. One word is for all that have an order. `is_named` masks a name's."""
    if not isinstance(monotonic, Mapping):
        return np.where(is_categorical, 0, DIRECTIONS[monotonic])
    directions = np.zeros(len(is_categorical), np.int64)
    masks = {name: is_named(name) for name in monotonic}
    # An entry's own word holds over that of its sparse column.
    for name in sorted(masks, key=lambda name: len(str(name))):
        if monotonic[name] and is_categorical[masks[name]].any():
            raise UsageError(f"monotonic names {name!r}, whose categories have no order")
        directions[masks[name]] = DIRECTIONS[monotonic[name]]
    return directions


def check_top(top: int | None) -> int | None:
    return None if top is None else check_integer("top", top, 1)


def candidates(
    histograms: Histograms,
    shape: Shape,
    rules: Regularisers,
    directions: np.ndarray,
) -> Candidates:
    def is_large_enough(sums: np.ndarray) -> np.ndarray:
        has_rows = sums[..., shape.counter] >= max(rules.min_child_count, 1)
        has_weight = gain.hessian_weight(sums, shape) >= rules.min_child_weight * (1 - gain.TIE)
        return np.asarray(has_rows & has_weight)

    left, right = histograms.sides(num_statistics=shape.counter + 1)
    left_leaves, left_scores = gain.leaves(left, shape, rules.l1, rules.l2)
    right_leaves, right_scores = gain.leaves(right, shape, rules.l1, rules.l2)
    children_scores = left_scores + right_scores

    first_buckets = np.flatnonzero(segments.run_starts(histograms.owner))
    parents = left[first_buckets, 0] + right[first_buckets, 0]
    _, parent_scores = gain.leaves(parents, shape, rules.l1, rules.l2)
    gains = children_scores - parent_scores[histograms.owner, None] - rules.tree_complexity

    is_allowed = is_large_enough(left) & is_large_enough(right)
    if directions.any():
        if shape.logits > 1:
            raise UsageError("monotonic needs one logit, as several have no single direction")
        rises = right_leaves[..., 0] - left_leaves[..., 0]
        keeps_its_trend = rises * directions[histograms.owner, None] >= 0
        keeps_its_trend[:, 0] |= _has_no_value_on_the_right(right, shape)
        is_allowed &= keeps_its_trend
    return Candidates(
        left,
        right,
        gain=np.where(is_allowed, gains, -np.inf),
        rounding=gain.TIE * np.abs(children_scores),
    )


def best_splits(
    histograms: Histograms,
    subjects: Subjects,
    shape: Shape,
    rules: Regularisers,
    labeller: Labeller,
    top: int | None,
) -> list[Split]:
    """The best split of each histogram that has one with a positive gain, best first.

    Each histogram must list its bucket 0, so that the lowest of equal thresholds is among the
    candidates. With `top`, only so many are made for each node.
    """
    if top is not None and len(subjects.nodes) > top:
        owners = _near_the_top(histograms, subjects, shape, rules, top)
        histograms = histograms.take(owners)
        subjects = subjects.take(owners)
    splits = []
    for some_histograms, some_subjects in _in_chunks(histograms, subjects):
        splits += _splits(some_histograms, some_subjects, shape, rules, labeller)
    return ranked(splits, top)


def _has_no_value_on_the_right(right: np.ndarray, shape: Shape) -> np.ndarray:
    """For each listed bucket. Such a cut only sets apart the missing values: it has no trend."""
    return np.asarray(right[:, 1, shape.counter] == 0)


def _in_chunks(histograms: Histograms, subjects: Subjects) -> Iterator[tuple[Histograms, Subjects]]:
    buckets_at_once = max(_SUMS_AT_ONCE // histograms.sums.shape[1], 1)
    for first, end in segments.chunks(histograms.offsets, buckets_at_once):
        if first < end:
            yield histograms.slice(first, end), subjects.take(slice(first, end))


def _near_the_top(
    histograms: Histograms,
    subjects: Subjects,
    shape: Shape,
    rules: Regularisers,
    top: int,
) -> np.ndarray:
    """The histograms that have a node's highest gains, and those that may tie with them."""
    chunks = _in_chunks(histograms, subjects)
    gains = np.concatenate([_highest_gains(*_ordered(*chunk, shape, rules)) for chunk in chunks])
    order = np.lexsort((-gains, subjects.nodes))
    nodes = subjects.nodes[order]
    ends_of_top = np.minimum(nodes.searchsorted(nodes) + top, nodes.searchsorted(nodes, "right"))
    lowest_gains = gains[order][ends_of_top - 1] * (1 - gain.EQUAL_GAINS)
    return np.sort(order[(gains[order] >= lowest_gains) & (gains[order] > 0)])


def _highest_gains(histograms: Histograms, tried: Candidates) -> np.ndarray:
    gains = np.where(tried.gain > tried.rounding, tried.gain, 0.0)
    return np.maximum.reduceat(gains.max(axis=1), histograms.offsets[:-1])


def _ordered(
    histograms: Histograms, subjects: Subjects, shape: Shape, rules: Regularisers
) -> tuple[Histograms, Candidates]:
    """The histograms with categories in the order of gradient over hessian, and their candidates.

    Of several logits, each histogram follows the one that gains most.
    """
    if subjects.is_categorical.any():
        logits = np.zeros(len(subjects.nodes), np.int64)
        if shape.logits > 1:
            owners = np.flatnonzero(subjects.is_categorical)
            logits[owners] = _best_logits(histograms.take(owners), shape, rules)
        histograms = _by_gradient_over_hessian(histograms, shape, logits, subjects.is_categorical)
    return histograms, candidates(histograms, shape, rules, subjects.directions)


def _best_logits(categorical: Histograms, shape: Shape, rules: Regularisers) -> np.ndarray:
    zeros = np.zeros(len(categorical.missing), np.int64)
    gains_by_logit = []
    for logit in range(shape.logits):
        reordered = _by_gradient_over_hessian(categorical, shape, zeros + logit, zeros == 0)
        gains_by_logit.append(_highest_gains(reordered, candidates(reordered, shape, rules, zeros)))
    gains = np.array(gains_by_logit)
    is_among_the_best = gains >= gains.max(axis=0) * (1 - gain.EQUAL_GAINS)
    return np.asarray(is_among_the_best.argmax(axis=0))


def _by_gradient_over_hessian(
    histograms: Histograms,
    shape: Shape,
    logits: np.ndarray,
    is_categorical: np.ndarray,
) -> Histograms:
    """Reorders the buckets of the categorical histograms, each by its own one of the `logits`."""
    owner, bucket, sums, missing = histograms
    rows = np.arange(len(owner))
    gradients = sums[rows, logits[owner]]
    hessians = sums[:, shape.diagonal][rows, logits[owner]]
    angles = np.arctan2(gradients, hessians)  # in the ratio's order, also where a hessian is 0
    order = np.lexsort((angles * is_categorical[owner], owner))
    return Histograms(owner, bucket[order], sums[order], missing)


def _splits(
    histograms: Histograms,
    subjects: Subjects,
    shape: Shape,
    rules: Regularisers,
    labeller: Labeller,
) -> list[Split]:
    histograms, tried = _ordered(histograms, subjects, shape, rules)
    all_gains = tried.gain.ravel()
    rounding = tried.rounding.ravel()
    best = gain.first_best(all_gains, histograms.owner.repeat(2), rounding)
    by_chance = _by_chance(histograms, subjects, tried, best, shape, rules)

    owners = np.flatnonzero(all_gains[best] > rounding[best])
    gains = all_gains[best[owners]]
    rows, missing_go_left = np.divmod(best[owners], 2)
    # Under a trend, values above all that were seen must stay with the other values too.
    has_no_threshold = _has_no_value_on_the_right(tried.right[rows], shape)
    has_no_threshold &= subjects.directions[owners] != 0
    last_left_buckets = np.where(has_no_threshold, _AFTER_ALL, histograms.bucket[rows])
    winners = zip(
        rows.tolist(),
        labeller(subjects.features[owners], last_left_buckets),
        subjects.nodes[owners].tolist(),
        subjects.positions[owners].tolist(),
        subjects.is_categorical[owners].tolist(),
        missing_go_left.tolist(),
        gains.tolist(),
        chance.adjusted(gains, by_chance[owners]).tolist(),
        _sides(tried.left[rows, missing_go_left], shape, rules),
        _sides(tried.right[rows, missing_go_left], shape, rules),
        strict=True,
    )
    splits = []
    for row, label, node, position, is_categorical, is_missing_left, *figures in winners:
        split_gain, adjusted_gain, left, right = figures
        categories = None
        if is_categorical:
            categories, is_mirrored = _left_categories(histograms, shape, row, label)
            if is_mirrored:
                left, right = right, left
                is_missing_left = not is_missing_left
        split = Split(
            node,
            label.feature,
            None if is_categorical else label.threshold,
            "left" if is_missing_left else "right",
            split_gain,
            left,
            right,
            label.type,
            position,
            categories=categories,
            adjusted_gain=adjusted_gain,
        )
        splits.append(split)
    return splits


@np.errstate(all="ignore")
def _by_chance(
    histograms: Histograms,
    subjects: Subjects,
    tried: Candidates,
    best: np.ndarray,
    shape: Shape,
    rules: Regularisers,
) -> np.ndarray:
    """For each histogram, what its `best` candidate gains by chance."""
    owner = histograms.owner
    noise = chance.Noise.of(histograms, subjects.products, shape)
    last_left_rows, missing_go_left = np.divmod(best, 2)
    goes_left = np.append(np.arange(len(owner)) <= last_left_rows[owner], missing_go_left)
    of_the_cut = noise.of_fixed_groups(goes_left, rules.l2)

    left = tried.left[..., shape.diagonal].mean(axis=-1)
    right = tried.right[..., shape.diagonal].mean(axis=-1)
    is_allowed = tried.gain > -np.inf
    tries = chance.independent_tries((left + rules.l2) / (right + rules.l2), is_allowed, owner)
    # What l2 leaves of a gain, at the most even cut.
    kept = right * (left / (left + rules.l2)) + left * (right / (right + rules.l2))
    kept /= left + right
    kept = np.where(is_allowed, kept, 0.0).max(axis=1)
    most_kept = np.fmax.reduceat(kept, histograms.offsets[:-1])
    by_chance = of_the_cut + most_kept * noise.of_picking(tries)

    # Both a real gain and one by chance come after what any cut costs.
    left_hessians = tried.left[last_left_rows, missing_go_left, shape.diagonal].T
    right_hessians = tried.right[last_left_rows, missing_go_left, shape.diagonal].T
    price = rules.tree_complexity + noise.price_of_l2(left_hessians, right_hessians, rules.l2)
    if subjects.is_categorical.any():
        gains = tried.gain[last_left_rows, missing_go_left] + price
        by_chance = np.where(subjects.is_categorical, gains * noise.share_by_chance(), by_chance)
    return np.maximum(by_chance - price, 0.0)


def _left_categories(
    histograms: Histograms,
    shape: Shape,
    last_left_row: int,
    label: Label,
) -> tuple[list[Any], bool]:
    """The categories that go left, and whether the sides had to be swapped.

    They are swapped if the bucket of the unlisted categories is on the left: those must go right.
    A histogram that does not know its categories gives the numbers of its buckets.
    """
    owner = histograms.owner[last_left_row]
    start, stop = histograms.owner.searchsorted([owner, owner + 1])
    rows = start + np.flatnonzero(histograms.sums[start:stop, shape.counter] > 0)
    left_buckets = sorted(histograms.bucket[rows[rows <= last_left_row]].tolist())
    if label.categories is None:
        return left_buckets, False

    bucket_of_unlisted = len(label.categories) - 1
    is_mirrored = bucket_of_unlisted in left_buckets
    if is_mirrored:
        left_buckets = sorted(histograms.bucket[rows[rows > last_left_row]].tolist())
    categories = [category for bucket in left_buckets for category in label.categories[bucket]]
    return categories, is_mirrored


def _sides(sums: np.ndarray, shape: Shape, rules: Regularisers) -> Iterator[Side]:
    leaves, _ = gain.leaves(sums, shape, rules.l1, rules.l2)
    return map(
        Side,
        shape.counts(sums).tolist(),
        shape.gradients(sums).tolist(),
        shape.hessians(sums).tolist(),
        shape.gradients(leaves).tolist(),  # leaves are laid out as gradients are
    )
