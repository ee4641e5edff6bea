"""One table in the many forms that people save it in, and how to read them without a pipeline."""

import bz2
import datetime
import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.feather

from beam_quantiles.io import finding
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan, look_at
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import Reading

CLEAN = "name,amount,day\nZoë,1234.5,2024-03-04\nAl,-0.25,2024-12-25\nBo,,2023-01-31\n"
DAYS = [datetime.date(2024, 3, 4), datetime.date(2024, 12, 25), datetime.date(2023, 1, 31)]
TRUTH = {"name": ["Zoë", "Al", "Bo"], "amount": [1234.5, -0.25, None], "day": DAYS}
SEMICOLONS = CLEAN.replace(",", ";")


def dated(pattern):
    spelled = CLEAN
    for day in DAYS:
        spelled = spelled.replace(day.isoformat(), day.strftime(pattern))
    return spelled


FORMS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep_line": "sep=^\n" + CLEAN.replace(",", "^"),
    "decimal_commas": SEMICOLONS.replace(".", ","),
    "thousands_dots": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands_commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands_spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u202f234"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf16": CLEAN.encode("utf-16"),
    "utf32": CLEAN.encode("utf-32"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no_last_line_end": CLEAN.strip(),
    "titles": "Sales report\nMade on 2024-05-06\n\n" + CLEAN,
    "padded_titles": "Sales report,,\n,,\n" + CLEAN,
    "comments": "# made by, a, tool\n# version 2\n" + CLEAN,
    "commented_header": "# " + CLEAN,
    "blank_rows": CLEAN.replace("\nAl", "\n\n,,\n  \nAl") + ",,\n",
    "trailing_separators": CLEAN.replace("\n", ",\n"),
    "trailing_separators_below": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "trailing_separator_above": CLEAN.replace("day", "day,"),
    "padding": CLEAN.replace(",", " ,  "),
    "padded_quotes": CLEAN.replace("amount", ' "amount"').replace("1234.5", ' "1,234.5"'),
    "all_quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "unicode_minus": CLEAN.replace("-0.", "\u22120."),
    **{
        f"missing_{word}": CLEAN.replace(",,", f",{word},")
        for word in ("NA", "n/a", "null", "#N/A", "NaN", "-", "None")
    },
    **{
        f"date_{pattern}": dated(pattern)
        for pattern in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d-%b-%Y", '"%B %d, %Y"')
    },
    "gzip": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "json_lines": "".join(
        json.dumps(row, default=str) + "\r\n" for row in pa.table(TRUTH).to_pylist()
    ),
}


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def scan_of(path, **options):
    options = ReadOptions(**options)
    return Scan(Plan(look_at(finding.find([str(path)]), options), options))


def read(path, tolerant=False, **options):
    """The table, without a pipeline."""
    scan = scan_of(path, **options)
    reading = Reading(tolerant)
    tables = [table for part in range(len(scan.plan.parts)) for table in scan.read(part, reading)]
    table = pa.concat_tables(tables or [scan.schema.empty_table()], promote_options="permissive")
    return (table.to_pydict(), reading.bad_rows) if tolerant else table.to_pydict()
