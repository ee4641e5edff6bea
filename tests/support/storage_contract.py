"""What every kind of storage must do.

`tests/runners/test_stores.py` runs the same on real servers.
"""

import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import beam_quantiles as bq
from beam_quantiles import storage
from beam_quantiles.io import finding
from beam_quantiles.storage import scratch
from support import Run, create, features


def numbers(first, count=10):
    return "\n".join(["x", *map(str, range(first, first + count)), ""]).encode()


def parquet(table, **options):
    pq.write_table(table, data := io.BytesIO(), **options)
    return data.getvalue()


def test_a_file_is_written_read_and_replaced(store):
    path = store / "new/folder/a [1].bin"
    assert not storage.exists(path)
    with pytest.raises(FileNotFoundError):
        storage.read(path)
    for data in (b"first and longer", b"second"):
        storage.write(path, data)
        assert storage.read(path) == data and store.files() == {"new/folder/a [1].bin": data}
    assert (
        storage.exists(path)
        and not storage.exists(store / "new/folder")
        and not storage.exists(store / "new/")
    )


@pytest.mark.parametrize("step", ["create", "replace"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(store, step, monkeypatch):
    def failing(path, *_):
        if step == "create":
            store.put(path.removeprefix(store / ""), b"half")
        raise OSError(28, "No space left on device")

    store.put("s.bqs", b"old")
    monkeypatch.setattr(storage, step, failing)
    for saved in (bq.FeatureSummaries(), bq.Boundaries({"x": [1]})):
        with pytest.raises(OSError, match=r"No space.*s\.bqs"):
            saved.save(store / "s.bqs")
    assert store.files() == {"s.bqs": b"old"}


@pytest.mark.parametrize("spelling", ["data", "data/", "data/**", "da?a", "dat*/"])
def test_a_folder_is_all_that_is_under_it(store, spelling):
    wanted = ["data/a.csv", "data/b.csv", "data/k=[1]/c.csv", "data/sub/deep/d.csv"]
    for name in [
        *wanted,
        "data/_SUCCESS",
        "data/.a.crc",
        "data/_temporary/e.csv",
        "data.csv",
        "other/f.csv",
    ]:
        store.put(name, numbers(0))
    assert [file.path for file in finding.find([store / spelling])] == [
        store / name for name in wanted
    ]


def test_a_name_is_taken_as_it_is_before_it_is_a_glob(store):
    for name in ("[ab]/x.csv", "a/x.csv", "b/x.csv", "b/y.csv", "a2/x.csv"):
        store.put(name, numbers(0))

    def found(*names):
        return [
            file.path.removeprefix(store / "")
            for file in finding.find(store / name for name in names)
        ]

    assert found("[ab]") == found("[ab]/x.csv") == ["[ab]/x.csv"]
    assert found("[ba]/x.csv") == ["a/x.csv", "b/x.csv"]
    assert found("a") == ["a/x.csv"]
    assert found("b/y.csv", "b", "b/*.csv") == ["b/y.csv", "b/x.csv"]
    with pytest.raises(bq.UsageError, match="no such file"):
        found("c/")


def test_a_glob_takes_files_and_folders_alike(store):
    store.put("data/a.csv", numbers(0)), store.put("data/more/b.csv", numbers(0))
    assert len(finding.find([store / "data/*"])) == 2


def test_a_table_with_a_log_is_refused(store):
    store.put("t/day=1/a.csv", numbers(0)), store.put("t/_delta_log/0.json", b"{}")
    for given in ("t", "t/day=1", "t/day=*/*.csv"):
        with pytest.raises(bq.UsageError, match="a Delta table"):
            finding.find([store / given])


@pytest.mark.parametrize("slash", ["", "/"])
def test_the_command_reads_every_file_of_a_folder(store, slash, command):
    for i in range(4):
        store.put(f"data/{i}.csv", numbers(10 * i))
    store.put("data/empty.csv", b"")
    done = command("quantiles", store / f"data{slash}", "--at", 0.5, "--output", "-", *store.flags)
    assert (features(done.out)["x"]["count"], features(done.out)["x"]["quantiles"]) == (40, [20])
    assert "empty files are passed over" in done.err and "empty.csv" in done.err


def test_outputs_are_replaced_and_keep_their_permissions(store, command):
    store.put("t.csv", numbers(0, 4))
    outputs = ["cuts.json", "s.bqs", "r.html", "bad.csv", "out.csv"]
    for name in outputs:
        store.put(name, b"old")
        if store.folder:
            (store.folder / name).chmod(0o640)
    flags = [store / "t.csv", f"--temp_location={store / 'tmp'}", *store.flags]
    saving = [
        "--save-summaries",
        store / "s.bqs",
        "--report",
        store / "r.html",
        "--bad-rows",
        store / "bad.csv",
    ]
    command("boundaries", *flags, "--num-buckets", 2, "--output", store / "cuts.json", *saving)
    command("bucketize", *flags, "--boundaries", store / "cuts.json", "--output", store / "out.csv")
    files = store.files()
    assert files.keys() == {"t.csv", *outputs} and b"old" not in files.values()
    assert files["out.csv"].split() == [b"x,x_bucket", b"0,0", b"1,0", b"2,1", b"3,1"]
    assert bq.FeatureSummaries.load(store / "s.bqs")["x"].count == 4
    assert not store.folder or {
        (store.folder / name).stat().st_mode & 0o777 for name in outputs
    } == {0o640}


def test_an_output_cannot_be_an_input_or_a_folder(store, command):
    store.put("data/t.csv", numbers(0))
    for output, cause in [
        ("data/t.csv", "overwrite the input"),
        ("data", "folder"),
        ("data/", "folder"),
    ]:
        assert (
            cause
            in command(
                "boundaries", store / "data/", "--report", store / output, *store.flags, status=2
            ).err
        )
    assert store.files() == {"data/t.csv": numbers(0)}


def test_empty_results(store, command):
    store.put("t.csv", b"x,y\n1,0\n1,1\n")
    flags = [f"--temp_location={store / 'tmp'}", *store.flags]
    assert (
        json.loads(
            command("splits", store / "t.csv", "--target", "y", "--output", "-", *flags).out
        )["splits"]
        == []
    )
    for name in ("none.csv", "none.parquet"):
        Run(
            lambda pipeline, name=name: create(pipeline, []) | bq.WriteTable(store / name),
            flags=store.flags,
        )
    assert store.files().keys() == {"t.csv", "none.csv", "none.parquet"}


@pytest.mark.parametrize(("width", "row_group"), [(20, 100_000), (20, 25_000), (2, 25_000)])
def test_parquet_costs_the_bytes_of_its_columns(store, width, row_group):
    values = np.random.default_rng(0).normal(size=(20, 100_000))
    table = pa.table({f"x{i}": column for i, column in enumerate(values)})
    store.put("t.parquet", data := parquet(table, row_group_size=row_group, use_dictionary=False))
    columns = table.column_names[:: 20 // width]
    run = Run(
        lambda pipeline: pipeline | bq.ReadTable(store / "t.parquet", columns), flags=store.flags
    )
    assert pa.concat_tables(run.elements).equals(table.select(columns))
    if store.traffic:
        assert 0.99 < store.traffic.bytes / (len(data) * width / 20) <= 1.2
        assert store.traffic.requests <= 20 + width * 100_000 // row_group


def test_text_in_ranges_is_fetched_little_more_than_once(store):
    store.put("t.csv", data := numbers(10**15, 1_000_000))
    run = Run(
        lambda pipeline: pipeline | bq.ReadTable(store / "t.csv", split_bytes=4 << 20),
        flags=store.flags,
    )
    assert sum(table.num_rows for table in run.elements) == 1_000_000
    if store.traffic:
        assert 1 <= store.traffic.bytes / len(data) <= 1.2 and store.traffic.requests <= 50


def test_a_table_of_several_shards_replaces_the_last_and_leaves_nothing_else(store):
    for last in (5, 8):
        tables = [
            pa.table({"x": [x]}, metadata={"beam_quantiles.part": f"{x} 0"})
            for x in range(last + 1)
        ]
        write = bq.WriteTable(store / "run[1]/out.csv", 3)
        Run(
            lambda pipeline, tables=tables, write=write: create(pipeline, tables) | write,
            flags=store.flags,
        )
    shards = {name: data.split() for name, data in store.files().items()}
    assert shards == {
        f"run[1]/out-0000{i}-of-00003.csv": numbers(3 * i, 3).split() for i in range(3)
    }


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_the_next_writer_removes_only_what_killed_ones_left_of_its_own_file(
    store, name, monkeypatch
):
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        ended.wait()
    running = scratch.new_name(name)
    with monkeypatch.context() as patch:
        patch.setattr(scratch.os, "getpid", lambda: ended.pid)
        killed = [scratch.new_name(name), f"{scratch.new_name(name)}/piece"]
        of_another_file = scratch.new_name("other.csv")
        patch.setattr(scratch.socket, "gethostname", lambda: "elsewhere")
        on_another_machine = scratch.new_name(name)
    for hidden in (*killed, running, of_another_file, on_another_machine):
        store.put(f"run[1]/{hidden}", b"half")

    def write():
        if name == "out.json":
            bq.Boundaries({"x": [1]}).save(store / f"run[1]/{name}")
        else:
            Run(
                lambda p: create(p, [{"x": 1}]) | bq.WriteTable(store / f"run[1]/{name}"),
                flags=store.flags,
            )
        return {path.removeprefix("run[1]/") for path in store.files()}

    assert write() == {name, running, of_another_file, on_another_machine}
    monkeypatch.setattr(scratch, "_ABANDONED_AFTER", -60)
    assert write() == {name, of_another_file}
