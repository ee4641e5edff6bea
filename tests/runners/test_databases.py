"""The exported SQL on a real PostgreSQL, and on Spark in local mode if pyspark is installed."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from psycopg import sql
from support import serving
from support.servers import server
from support.serving import NUMBERS, SPANS, TIMES

CASES = pytest.mark.parametrize(("seed", "by"), list(enumerate([None, None, "k", ["n", "k"]])))
TYPES = {
    pa.float64(): "float8",
    pa.float32(): "float4",
    pa.int64(): "int8",
    pa.int32(): "int4",
    pa.bool_(): "bool",
}
TYPES |= dict(
    zip(
        (TIMES | SPANS).values(),
        ["timestamptz", "timestamp", "date", "time", "interval"],
        strict=True,
    )
)


@pytest.fixture(scope="module")
def postgres():
    programs = os.path.dirname(
        max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))
    )
    user = "postgres" if os.geteuid() == 0 else None  # it does not run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        setup = [
            f"{programs}/initdb",
            "-D",
            folder,
            "-U",
            "test",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-sync",
        ]
        subprocess.run(setup, user=user, cwd=folder, check=True, capture_output=True)
        start = [f"{programs}/postgres", "-D", folder, "-h", "localhost", "-k", folder, "-p"]
        with server(lambda port: [*start, port], signal.SIGINT, user=user, cwd=folder) as endpoint:
            address = f"postgresql://test@{endpoint}/postgres"
            while subprocess.run([f"{programs}/pg_isready", "-q", "-d", address]).returncode == 1:
                pass  # it listens, but is still starting
            yield address


@CASES
def test_postgres(seed, by, postgres):
    cuts, table = serving.case(seed, NUMBERS | TIMES | SPANS, by)
    columns = (
        sql.Identifier(field.name) + sql.SQL(" " + TYPES.get(field.type, "text"))
        for field in table.schema
    )
    with psycopg.connect(postgres, options="-c timezone=Asia/Kolkata") as connection:
        connection.execute(
            sql.SQL("CREATE TEMPORARY TABLE t ({})").format(sql.SQL(", ").join(columns))
        )
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
        serving.check_sql(
            lambda query: serving.columns_of(connection.execute(query)), "postgres", cuts, table
        )


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.sql.session.timeZone": "Asia/Kolkata",
    }
    settings["spark.sql.warehouse.dir"] = str(tmp_path_factory.mktemp("warehouse"))
    with (
        pytest.importorskip("pyspark.sql")
        .SparkSession.builder.master("local[1]")
        .config(map=settings)
        .getOrCreate() as session
    ):
        yield session


@CASES
def test_spark(seed, by, spark, tmp_path):
    cuts, table = serving.case(seed, NUMBERS | TIMES, by)
    pq.write_table(table, tmp_path / "t.parquet")
    spark.read.parquet(str(tmp_path / "t.parquet")).createOrReplaceTempView("t")
    serving.check_sql(lambda query: spark.sql(query).toArrow().to_pydict(), "spark", cuts, table)
