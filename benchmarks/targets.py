"""The main targets, in CPU time on one core: this code and the peers by turns.

python benchmarks/targets.py            # all
python benchmarks/targets.py csv keys   # the lines whose work has one of these words
"""

import functools
import gc
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from measure import CACHE, Server, kernels, serve, show

TURNS = 3


class Target(NamedTuple):
    title: str
    work: str  # a name in `target_work.WORK`
    against: str  # in words
    other_work: str
    most: float  # of our time over that


TARGETS = [
    Target("10M rows of 10, Parquet", "parquet", "Polars", "parquet by Polars", 0.75),
    Target("10M rows of 5, by 300 keys", "300 keys", "Polars", "300 keys by Polars", 1.5),
    Target("10M rows of 5, by 30,000 keys", "30,000 keys", "Polars", "30,000 keys by Polars", 1.5),
    Target("10,000 rows of 1,000", "wide", "DuckDB", "wide by DuckDB", 2 / 3),
    Target("10M rows of 5, CSV", "csv", "Arrow only reading", "csv read", 1.1),
    Target("2M rows of 7, JSON Lines", "json", "Arrow only reading", "json read", 1.5),
    Target("600,000 dicts of 20", "dicts", "`Table.from_pylist` alone", "dicts converted", 1.3),
    Target("50 windows of 20 keys", "50 windows", "the window as a key", "50 windows as keys", 1.5),
    Target("2,000 windows of 20 keys", "2,000 windows", "200 such windows", "200 windows", 10),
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


def line(target, server):
    runs = [(server, "numba", target.work), (server, "numba", target.other_work)]
    return cells_of(target, *fastest(runs))


def main(words):
    with Server(__file__, CACHE.parent) as server:
        chosen = [each for each in TARGETS if any(word in each.work for word in words or [""])]
        headers = ["work", "seconds", "against", "its seconds", "target", "ours over its"]
        lines = []
        for target in chosen:
            lines.append(line(target, server))
            print(*lines[-1], sep=" | ", file=sys.stderr)  # as all take long
        show("Targets", headers, lines)

        parts = []
        for work, title in PARTS.items():
            if any(word in work for word in words or [""]):
                seconds = fastest([(server, "numba", work)])
                parts.append([title, *(f"{each:.3f}" for each in seconds)])
        show("Parts", ["work", "seconds"], parts)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], timer)
    else:
        main(sys.argv[1:])
