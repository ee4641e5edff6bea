"""How the command's time and peak memory grow with rows, columns, keys and sparse entries."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import command, show

rng = np.random.default_rng(0)


def table(rows, columns):
    return pa.table({f"x{i}": rng.normal(size=rows).round(5) for i in range(columns)})


def libsvm(path, rows, features, each=20):
    with open(path, "w") as file:
        for _ in range(rows // 10_000):
            indices = np.arange(each) * (features // each) + rng.integers(
                0, features // each, (10_000, each)
            )
            for label, row, values in zip(
                rng.integers(0, 2, 10_000),
                indices.tolist(),
                rng.random(indices.shape).tolist(),
                strict=True,
            ):
                print(
                    label,
                    *(f"{index}:{value:.3f}" for index, value in zip(row, values, strict=True)),
                    file=file,
                )


def measured(work, *arguments):
    seconds, megabytes, _ = command(*arguments, "--output", arguments[1].with_suffix(".json"))
    return [work, f"{seconds:.1f}", f"{megabytes:.0f}"]


def lines(folder):
    parquet, csv, svm = folder / "t.parquet", folder / "t.csv", folder / "t.libsvm"
    for rows in (5_000_000, 50_000_000):
        data = table(rows, 4)
        pq.write_table(data, parquet, row_group_size=rows)
        pyarrow.csv.write_csv(data, csv)
        command("boundaries", parquet)  # compiles the kernels, if that is still to do
        yield measured(f"{rows:,} rows of 4, CSV", "boundaries", csv)
        yield measured(f"{rows:,} rows of 4, Parquet in one row group", "boundaries", parquet)
    pq.write_table(table(30_000, 3_000), parquet)
    yield measured("30,000 rows of 3,000 columns", "boundaries", parquet)
    for keys in (1, 100, 1_000, 10_000):
        pq.write_table(
            table(1_000_000, 10).append_column("key", [rng.integers(0, keys, 1_000_000)]), parquet
        )
        yield measured(
            f"1,000,000 rows of 10, --by keys: {keys:,}", "boundaries", parquet, "--by", "key"
        )
    for rows, features, each in [
        (500_000, 100_000, 20),
        (120_000, 100_000, 20),
        (1_200_000, 100_000, 2),
    ]:
        libsvm(svm, rows, features, each)
        yield measured(
            f"splits of {rows:,} rows, {features:,} features, {rows * each:,} entries",
            "splits",
            svm,
            "--target",
            "label",
        )


def wide_and_exact(folder):
    parquet = folder / "t.parquet"
    pq.write_table(table(5_000, 4_000), parquet)
    seconds, megabytes, _ = command("boundaries", parquet, "--exact", "--output", "-")
    yield "--exact on 5,000 rows of 4,000 columns", f"{seconds:.1f}", f"{megabytes:.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        show("Scale", ["work", "seconds", "peak MB"], [*lines(folder), *wide_and_exact(folder)])
