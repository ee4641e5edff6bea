"""Every command and flag, as a script would call it. It prints the exit status, and some of what was written."""

import contextlib
import io
import json
import shlex
import sys
from pathlib import Path

import pyarrow.parquet as pq

from beam_quantiles.cli.main import main

FIELDS = "key name feature node boundaries categories quantiles low high special threshold ks only_in".split()
LINES = """
boundaries flights.csv --num-buckets 3 --columns dep_delay --categorical origin --special dep_delay=0 --between --output cuts.json --report r.html
boundaries flights.csv --columns hour --by origin,day --weight distance --epsilon 0.01 --num-buckets 2 --fanout 2 --save-summaries s.bqs --output o.parquet
quantiles s.bqs --by origin --at 0.5 --output o.json --no-fast-workers
quantiles s.bqs --no-by --at 0.5,0.9 --bounds --tails 0.1 --output o.json
quantiles flights.csv --at 0.5 --columns distance --exact --output o.json --runner DirectRunner
boundaries late.csv --target late --event yes --objective iv --min-share 0.2 --monotonic x=increasing --num-buckets 2 --output card.json
stats late.csv --boundaries card.json --target late --event no --weight x --output o.csv --report r.html
bucketize late.csv --boundaries card.json --encode woe --columns x --output o.csv --num-shards 1 --raw-cells
bucketize flights.csv --boundaries cuts.json --encode label --missing bucket --output o.parquet
bucketize late.csv --boundaries card.json --encode mean --output o.csv
bucketize late.csv --boundaries card.json --encode interpolated --output o.csv
compare flights.csv --reference s.bqs --no-by --fail-above psi=0.2,ks=0.1 --output o.json --report r.html
compare high.csv --reference low.csv --num-buckets 4 --fail-above psi=0.2 --output o.json
splits flights.csv --target arr_delay --columns dep_delay --categorical origin --num-buckets 64 --l1 1 --l2 0 --tree-complexity 0.5 --min-child-count 5 --min-child-weight 2 --output o.json --report r.html
splits flights.csv --gradient minute --hessian day --node month --boundaries cuts.json --output o.json
splits s.libsvm --format libsvm --target label --absent zero --loss logistic --output o.json
nth flights.csv --n 0 --reverse --columns hour,month --output-column top --output o.parquet
quantiles odd.txt --format csv --delimiter ; --decimal , --encoding cp1252 --skip-rows 1 --skip-after-header 1 --skip-footer 1 --date-order dmy --blank-rows skip --na-values -9 --types c=text --bad-rows bad.csv --at 0,1 --output o.json
quantiles bare.txt --no-header --split-bytes 0 --at 1 --output o.json
sql cuts.json --dialect sqlite --table events --encode label --columns origin --missing bucket --verbose
boundaries flights.csv --columns nonesuch
quantiles odd.txt --at 0.5
--version
--help
"""


def rounded(value):
    return round(value, 6) if isinstance(value, float) else value


def written(path):
    if path.suffix == ".json":
        document = json.loads(path.read_text("utf-8"))
        entries = document.get("features") or document["splits"]
        return [{name: rounded(entry[name]) for name in FIELDS if name in entry} for entry in entries]
    if path.suffix == ".csv":
        return [[cell[:8] for cell in line.split(",")[:8]] for line in path.read_text("utf-8").splitlines()[1:3]]
    [row] = pq.read_table(path)[:1].to_pylist()
    return {name: value for name, value in row.items() if name in FIELDS or name.endswith(("_label", "top"))}


Path("flights.csv").write_bytes(b"".join(Path(sys.argv[1]).read_bytes().splitlines(True)[:201]))
Path("late.csv").write_text("x,late\n" + "".join(f"{i},{'yes' if i % 7 < i // 8 else 'no'}\n" for i in range(1, 41)))
Path("low.csv").write_text("x\n" + "".join(f"{i % 100}\n" for i in range(2000)))
Path("high.csv").write_text("x\n" + "".join(f"{i % 100 + 60}\n" for i in range(2000)))
Path("odd.txt").write_bytes(
    "Maße\na;b;c\nkg;Tag;-\n1,5;03/04/2024;007\n;;\n-9;05/04/2024;8\n1;2\nEnde;;\n".encode("cp1252")
)
Path("bare.txt").write_text("1,2\n3,4\n")
Path("s.libsvm").write_text("1 1:2 3:1\n0 1:5\n1 3:2\n0 1:7\n")
for line in LINES.strip().splitlines():
    arguments = shlex.split(line)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
    print("$", line)
    print("status", status)
    if "--output" in arguments:
        print(written(Path(arguments[arguments.index("--output") + 1])))
print(
    Path("r.html").read_text("utf-8").lower().startswith("<!doctype html"),
    len(Path("bad.csv").read_text().splitlines()),
)
