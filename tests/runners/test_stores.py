"""The contract of all storage on real servers, and what only those can show.

S3 is moto, GCS is fake-gcs-server and Azure is Azurite. HDFS is Hadoop's minicluster, which
`.ci/hdfs` brings.
"""

import io
import os
import socket

import apache_beam as beam
import botocore.client
import pandas
import pytest
import urllib3
from support import FLIGHTS, Run, real_stores
from support.storage_contract import *  # noqa: F403
from support.storage_contract import numbers

import beam_quantiles as bq
from beam_quantiles import storage

SERVICES = ["s3", "gcs", "azure", *(["hdfs"] if "BEAM_QUANTILES_HADOOP_JARS" in os.environ else [])]


@pytest.fixture(scope="module", params=SERVICES)
def service(request, tmp_path_factory):
    start = getattr(real_stores, f"start_{request.param}")
    with start(tmp_path_factory.mktemp(request.param)) as address:
        yield request.param, address


@pytest.fixture
def store(service, monkeypatch):
    def only_loopback(host, *arguments, look_up=socket.getaddrinfo, **keywords):
        assert host in ("localhost", "127.0.0.1"), f"a client wants to reach {host}"
        return look_up(host, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    name, address = service
    return getattr(real_stores, name)(address, monkeypatch)


def only_on(scheme, store):
    if not store.root.startswith(scheme):
        pytest.skip(f"only {scheme} can do this")


def intercept(monkeypatch, answer):
    """Requests get the (status, body) that `answer(url)` gives, or else the server's own answer."""

    def urlopen(
        pool, method, url, *arguments, original=urllib3.HTTPConnectionPool.urlopen, **keywords
    ):
        if (answered := answer(url)) is None:
            return original(pool, method, url, *arguments, **keywords)
        return urllib3.HTTPResponse(
            io.BytesIO(answered[1]), status=answered[0], preload_content=False
        )

    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", urlopen)


@pytest.fixture
def seven_files(store):
    names = [
        *(f"run[1]/{number}.csv" for number in range(5)),
        "run[1]/later/5.csv",
        "run[1]/later/6.csv",
    ]
    for name in names:
        store.put(name, numbers(0))
    store.use_short_pages()
    return [store / name for name in names]


def test_a_listing_of_many_pages_is_whole(store, seven_files, monkeypatch):
    urls = []
    intercept(monkeypatch, urls.append)
    assert [entry.path for entry in storage.listing(store / "run[1]/")] == seven_files
    assert any(store.later_page in url for url in urls)


@pytest.mark.parametrize("status", [400, 404])
def test_a_failure_in_the_middle_of_a_listing_is_an_error(
    status, store, seven_files, command, monkeypatch
):
    intercept(monkeypatch, lambda url: (status, b"") if store.later_page in url else None)
    assert (
        "cannot be listed"
        in command("quantiles", store / "run[1]", "--at", 0.5, *store.flags, status=2).err
    )


def test_an_empty_page_does_not_end_a_listing(store, seven_files, monkeypatch):
    """S3 gives one where a page's keys have all been deleted from a bucket with versions."""
    only_on("s3", store)
    empty_page = b"""<ListBucketResult>
        <KeyCount>0</KeyCount><IsTruncated>true</IsTruncated><NextContinuationToken>go-on</NextContinuationToken>
    </ListBucketResult>"""

    def empty_at_first(
        caller, operation, arguments, call=botocore.client.BaseClient._make_api_call
    ):
        if arguments.get("ContinuationToken") == "go-on":
            arguments = {
                name: value for name, value in arguments.items() if name != "ContinuationToken"
            }
        return call(caller, operation, arguments)

    answers = [(200, empty_page)]
    intercept(monkeypatch, lambda url: answers.pop() if answers else None)
    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", empty_at_first)
    assert [
        entry.path for entry in storage.listing(store / "run[1]/")
    ] == seven_files and not answers


def test_a_folder_that_may_not_be_read_is_an_error(store, seven_files, command):
    only_on("hdfs", store)
    store.client.set_permission((store / "run[1]/later").removeprefix("hdfs:/"), "0")
    assert (
        "Permission denied"
        in command("quantiles", store / "run[1]", "--at", 0.5, *store.flags, status=2).err
    )
    with pytest.raises(OSError, match="Permission denied"):
        storage.exists(seven_files[-1])


def test_a_path_in_another_account_is_refused(store):
    only_on("azfs", store)
    store.put("a", b"ours")
    with pytest.raises(OSError, match="are for the account 'tests'"):
        storage.read((store / "a").replace("//tests/", "//other/"))


def test_removing_pieces_takes_at_most_one_request_each(store, monkeypatch):
    for number in range(60):
        store.put(f"run[1]/pieces/{number}", b"piece")
    urls = []
    intercept(monkeypatch, urls.append)
    storage.remove(store / "run[1]/pieces")
    assert len(urls) < 70 and not store.files()


def test_flights_by_origin_in_sliding_windows_count_as_in_pandas(store):
    """BEAM_QUANTILES_FLIGHTS names a CSV file to use in the place of the sample, such as that of
    all flights.
    """
    only_on("s3", store)
    path = os.environ.get("BEAM_QUANTILES_FLIGHTS", FLIGHTS)
    with open(path, "rb") as file:
        store.put("flights.csv", file.read())
    day = 86_400

    def at_its_time(row):
        return beam.window.TimestampedValue(beam.Row(**row), row["time_hour"].timestamp())

    def build(pipeline):
        table = pipeline | bq.ReadTable(store / "flights.csv", ["origin", "dep_delay", "time_hour"])
        rows = table | beam.FlatMap(lambda batch: batch.to_pylist()) | beam.Map(at_its_time)
        windowed = rows | beam.WindowInto(beam.window.SlidingWindows(21 * day, 7 * day))
        bucketed = windowed | bq.Bucketize(bq.Boundaries({"dep_delay": [0]}))
        return bucketed | bq.QuantilesAt(0.5, columns="dep_delay_bucket", by="origin").as_rows()

    results = Run(build, flags=store.flags).elements
    found = {(int(row.window_start), row.origin): (row.count, row.missing) for row in results}

    flights = pandas.read_csv(path)
    week = (
        pandas.to_datetime(flights["time_hour"]) - pandas.Timestamp(0, tz="UTC")
    ) // pandas.Timedelta(days=7)
    in_windows = pandas.concat(flights.assign(start=(week - back) * 7 * day) for back in range(3))
    counts = in_windows.groupby(["start", "origin"])["dep_delay"].agg(["count", "size"])
    assert found == {group: (count, size - count) for group, count, size in counts.itertuples()}
    assert sum(map(sum, found.values())) == 3 * len(flights)
