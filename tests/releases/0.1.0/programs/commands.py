"""Every command, as a script would call it."""

import shlex
import sys
from pathlib import Path

from beam_quantiles.cli.main import main

Path("flights.csv").write_bytes(b"".join(Path(sys.argv[1]).read_bytes().splitlines(True)[:300]))
Path("old.csv").write_bytes("Städte\nort;wert\nZürich;1,5\nKöln;2,5\n".encode())
Path("wide.csv").write_bytes("ort,wert\nZürich,3\n".encode("utf-16"))
Path("s.libsvm").write_text("1 1:2 3:1\n0 1:5\n1 3:2\n0 1:7\n")
LINES = """
boundaries flights.csv --num-buckets 3 --columns dep_delay,time_hour --by origin --output cuts.json
bucketize flights.csv --boundaries cuts.json --output buckets.csv --num-shards 1 --raw-cells
quantiles buckets.csv --at 0.5,1 --columns dep_delay_bucket --weight distance --exact --output -
boundaries flights.csv --columns hour --num-buckets 2 --save-summaries s.bqs --report r.html --fanout 2
quantiles s.bqs flights.csv --columns hour --at 0.5 --save-summaries s.bqs
quantiles s.bqs --at 0.5 --output -
boundaries flights.csv --target arr_delay --columns dep_delay --num-buckets 2 --min-share 0.2 --monotonic auto
splits flights.csv --target arr_delay --columns dep_delay,hour --l2 0 --min-child-count 5
splits s.libsvm --target label --absent zero --loss logistic
nth flights.csv --n 0 --reverse --columns hour,month --output-column top --output nth.parquet --bad-rows bad.csv
quantiles nth.parquet --at 1 --columns top --runner DirectRunner
quantiles old.csv wide.csv --at 1 --by ort --output -
boundaries flights.csv --columns nonesuch
"""
for line in LINES.strip().splitlines():
    print("$", line)
    print("status", main(shlex.split(line)))
print(*Path("buckets.csv").read_text().splitlines()[:3], sep="\n")
