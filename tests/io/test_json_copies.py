"""Each field's very spelling is found, whatever the strings and lists around it hold."""

import json
import random

import pyarrow as pa

from beam_quantiles.io.text.json_copies import Copies

NAMES = {"a": ['"a"', r'"\u0061"'], 'b":': [r'"b\":"'], "é,": ['"é,"'], "": ['""']}
VALUES = [
    *("1.10", "-0", "1E+2", "true", "null", '"null"', '""', r'"\\"', r'"\\\", \"a\": {["', '"é}"'),
    *("[]", "{ }", '[1, {"a": [2,"]"]} ]', '{"a": 1,"":{"a":null}}'),
]


def test_copies_are_what_the_lines_were_made_of():
    rng = random.Random(0)

    def spaced(text):
        return rng.choice(["", " ", "\t "]) + text + rng.choice(["", " "])

    rows = [
        {name: rng.choice(VALUES) for name in rng.sample(list(NAMES), rng.randint(0, 4))}
        for _ in range(300)
    ]
    lines = []
    for row in rows:
        fields = [spaced(rng.choice(NAMES[name])) + ":" + spaced(row[name]) for name in row]
        lines.append(spaced("{" + ",".join(fields) + "}"))
        assert list(json.loads(lines[-1])) == list(row)

    copies = Copies(pa.array(["{}", *lines])[1:])
    for name in [*NAMES, "absent"]:
        expected = [None if row.get(name) == "null" else row.get(name) for row in rows]
        assert copies.column(name).storage.to_pylist() == expected


def test_lines_without_fields():
    for lines in ([], ["{}"]):
        assert Copies(pa.array(lines, pa.string())).column("a").null_count == len(lines)
