"""The main targets, in CPU time on one core: this code, the last release and the peers by turns.

python benchmarks/targets.py            # all
python benchmarks/targets.py csv keys   # the lines whose work has one of these words
"""

import contextlib
import functools
import gc
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from measure import CACHE, LAST_RELEASE, Server, kernels, serve, show, source_of

TURNS = 3


class Target(NamedTuple):
    title: str
    work: str  # a name in `target_work.WORK`
    against: str  # in words
    other_work: str | None  # None for the same work in the last release
    most: float  # of our time over that
    runs_in_last_release: bool = True  # not where that takes it minutes


ADDED = [
    *("normal", "log-normal", "heavy tails", "two distant clusters", "100 distinct values"),
    *("99% zeros", "float32", "int64", "timestamps", "drifting", "sorted", "sorted, falling"),
    *("weighted", "with tails"),
]
TARGETS = [
    Target(f"Adding 10M values: {name}", f"add {name}", "0.2.0", None, 0.5) for name in ADDED
]
TARGETS += [
    Target("10M rows of 10, Parquet", "parquet", "Polars", "parquet by Polars", 0.75),
    Target("10M rows of 5, by 300 keys", "300 keys", "Polars", "300 keys by Polars", 1.5),
    Target("10M rows of 5, by 30,000 keys", "30,000 keys", "Polars", "30,000 keys by Polars", 1.5),
    Target("10,000 rows of 1,000", "wide", "DuckDB", "wide by DuckDB", 2 / 3),
    Target("10M rows of 5, CSV", "csv", "Arrow only reading", "csv read", 1.1),
    Target("2M rows of 7, JSON Lines", "json", "Arrow only reading", "json read", 1.5),
    Target("600,000 dicts of 20", "dicts", "`Table.from_pylist` alone", "dicts converted", 1.3),
    Target("50 windows of 20 keys", "50 windows", "the window as a key", "50 windows as keys", 1.5),
    Target(
        "2,000 windows of 20 keys", "2,000 windows", "200 such windows", "200 windows", 10, False
    ),
    Target(
        "`Compare` on tables of summaries", "compare summaries", "on the rows", "compare rows", 1
    ),
    Target(
        "Applying keyed boundaries from JSON", "apply loaded", "fitted ones", "apply fitted", 1.05
    ),
    Target(
        "1,000 Parquet files with timestamps",
        "small files with times",
        "with int64",
        "small files",
        1.2,
    ),
    Target("`add`, with a summary read in between", "add and read", "without", "add only", 1.1),
]
# What the jobs above cannot avoid, by the name of its work.
PARTS = {
    "ten rows": "A whole job on ten rows",
    "parquet decoded": "Arrow decoding the 10M rows of 10",
    "300 keys decoded": "Arrow decoding the 10M rows of 5 and a key",
    "300 keys sorted": "NumPy grouping those by 300 keys, and sorting each group",
    "dicts handed over": "Beam handing 600,000 dicts to a step that does nothing",
    "one summary read": "Bringing one summary up to date, 200 times",
    "summaries pickled": "Pickling 15,000 summaries of 3,000 keys",
    "summaries unpickled": "Unpickling them",
}


def timer():
    """For a server: from a kind of kernel and a name, to the seconds of that work."""
    import target_work

    warnings.simplefilter("ignore")
    prepared = functools.lru_cache(maxsize=2)(lambda name: target_work.WORK[name]())

    def seconds_of(request):
        kind, name = request.split(" ", 1)
        with kernels(kind):
            work = prepared(name)
            gc.collect()
            start = time.process_time()
            work()
            return time.process_time() - start

    return seconds_of


def fastest(runs):
    """The fastest turn is the least disturbed, and never the one that warms up."""
    turns = [[server.ask(f"{kind} {name}") for server, kind, name in runs] for _ in range(TURNS)]
    return np.min(turns, axis=0)


def judged(ratio, most):
    return f"**{ratio:.2f}, missed**" if round(ratio, 2) > round(most, 2) else f"{ratio:.2f}"


def cells_of(target, ours, theirs):
    cells = [target.title, f"{ours:.3f}", target.against, f"{theirs:.3f}", f"{target.most:.3g}"]
    return [*cells, judged(ours / theirs, target.most)]


def line(target, now, before):
    if not target.runs_in_last_release:
        ours, theirs = fastest([(now, "numba", target.work), (now, "numba", target.other_work)])
        return [*cells_of(target, ours, theirs), "", "", ""]

    runs = [(now, "numba", target.work), (before, "numba", target.work)]
    runs += [(now, "numpy", target.work), (before, "numpy", target.work)]
    if target.other_work:
        runs += [(now, "numba", target.other_work), (before, "numba", target.other_work)]
    ours, old, ours_in_numpy, old_in_numpy, *others = fastest(runs)
    theirs, old_theirs = others or (old, old)
    beside_the_last_release = [f"{old / old_theirs:.2f}", f"{ours / old:.2f}"]
    beside_the_last_release.append(judged(ours_in_numpy / old_in_numpy, 1))
    return cells_of(target, ours, theirs) + beside_the_last_release


def main(words):
    with contextlib.ExitStack() as stack:
        sources = CACHE.parent, source_of(LAST_RELEASE)
        now, before = (stack.enter_context(Server(__file__, source)) for source in sources)
        chosen = [each for each in TARGETS if any(word in each.work for word in words or [""])]
        headers = ["work", "seconds", "against", "its seconds", "target", "ours over its"]
        headers += ["the same in 0.2.0", "ours over 0.2.0", "that without numba"]
        lines = []
        for target in chosen:
            lines.append(line(target, now, before))
            print(*lines[-1], sep=" | ", file=sys.stderr)  # as all take long
        show("Targets", headers, lines)

        parts = []
        for work, title in PARTS.items():
            if any(word in work for word in words or [""]):
                seconds = fastest([(now, "numba", work), (before, "numba", work)])
                parts.append([title, *(f"{each:.3f}" for each in seconds)])
        show("Parts", ["work", "seconds", "in 0.2.0"], parts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], timer)
    else:
        main(sys.argv[1:])
