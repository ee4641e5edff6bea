"""The last steps of `WriteTable`, and what errors and kills leave."""

import itertools
import subprocess
import sys
import threading

import numpy as np
import pyarrow as pa
import pytest
from support import apply, stores

import beam_quantiles as bq
from beam_quantiles.io import write

KILLED_AS_IT_FINISHES = """
import os, signal, sys
from beam_quantiles.cli.main import main
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.mark.slow
def test_the_same_command_again_removes_what_a_killed_one_left(command, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n1,2\n")
    arguments = [
        "nth",
        "t.csv",
        "--n",
        "0",
        "--columns",
        "x",
        "--output",
        "out/o.csv",
        f"--temp_location={tmp_path / 'out'}",
    ]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_AS_IT_FINISHES, *arguments]).returncode == -9
    )
    assert list((tmp_path / "out").glob(".*/*"))
    command(*arguments)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["o.csv"]


def test_shards_are_planned_without_looking_at_every_piece_for_each(monkeypatch):
    looks = []
    monkeypatch.setattr(
        write.Piece, "num_rows", property(lambda piece: looks.append(1) or piece[3])
    )
    sizes = np.random.default_rng(0).integers(0, 9, 2_000).tolist()
    schema = pa.schema({"x": pa.int64()})
    pieces = [((number, 0, 0), f"{number}", schema, size, 1) for number, size in enumerate(sizes)]

    shards = list(write._plan_shards(b"", pieces, "out.csv", 100, schema))
    rows = [
        [(path, row) for path, start, end in ranges for row in range(start, end)]
        for *_, ranges in shards
    ]
    assert list(itertools.chain(*rows)) == [
        (f"{number}", row) for number, size in enumerate(sizes) for row in range(size)
    ]
    assert max(map(len, rows)) - min(map(len, rows)) <= 1
    assert len(looks) < 3 * len(pieces)


def test_remote_shards_are_moved_into_place_together(tmp_path, monkeypatch):
    store = stores.objects(tmp_path, monkeypatch)
    all_have_started = threading.Barrier(4, timeout=10)

    def rename(system, sources, targets, rename=stores.ObjectStore.rename):
        all_have_started.wait()
        rename(system, sources, targets)

    monkeypatch.setattr(stores.ObjectStore, "rename", rename)
    apply([{"x": x} for x in range(4)], bq.WriteTable(store / "out.csv", 4))
    assert len(store.files()) == 4


@pytest.mark.parametrize("method", ["list", "status"])
def test_no_error_of_hdfs_passes_for_an_empty_or_missing_file(
    method, tmp_path, monkeypatch, command
):
    store = stores.hdfs(tmp_path / "store", monkeypatch)
    store.put("data/a.csv", b"x\n1\n")
    store.put("data/more/b.csv", b"x\n2\n")

    works = getattr(stores._WebHdfs, method)

    def failing(client, path, *arguments, **keywords):
        if path.rstrip("/").endswith("more" if method == "list" else "data"):
            raise stores._HdfsError("The name node is in safe mode")
        return works(client, path, *arguments, **keywords)

    monkeypatch.setattr(stores._WebHdfs, method, failing)
    assert (
        "safe mode" in command("quantiles", store / "data", "--at", 1, *store.flags, status=2).err
    )
