"""Boundaries as one SELECT, with a CASE for each column."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from beam_quantiles import limits
from beam_quantiles.apply import encoding
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.dialects import Dialect, Term
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.columns import special, types
from beam_quantiles.errors import UsageError, about
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature

_ALIAS = "_rows"  # SQLite takes an unknown name for text, unless it has a table's before it
_INFINITIES = ("Infinity", "-Infinity")


def select(bucketizer: Bucketizer, dialect: str, table: str | Sequence[str]) -> str:
    sql, parts = Dialect(dialect), table.split(".") if isinstance(table, str) else list(table)
    if not 1 <= len(parts) <= 3:
        raise UsageError(f"a table's name has one to three parts, not {table!r}")
    if (size := len(bucketizer.table) + bucketizer.table.offsets[-1]) > limits.SQL_CASES:
        raise UsageError(
            f"the query would have {size:,} cases, and the limit is {limits.SQL_CASES:,}"
        )
    sql.check_columns(len({*bucketizer.needed}) + len(bucketizer.searches))
    added = []
    length = 0
    for name, search in bucketizer.searches.items():
        with about(f"feature {name!r}"):
            if search.is_sparse:
                raise UsageError("a sparse or nested column has no SQL; see `columns`")
            features = list(conversion.features_of(search.table, bucketizer.by))
            terms = [_of_feature(sql, feature, bucketizer.encoding) for feature in features]
            term = (
                _case(list(zip(_key_tests(sql, features), terms, strict=True)), None)
                if bucketizer.by
                else terms[0]
            )
            aliased = exp.Alias(this=term, alias=sql.identifier(bucketizer.encoding.name(name)))
        added.append(aliased.sql(sql.name, copy=False))
        length += len(added[-1])
        sql.check_length(length)
    source = exp.Table(
        **dict(zip(("this", "db", "catalog"), map(sql.identifier, reversed(parts)), strict=False))
    )
    # sqlglot's own layout would also indent the lines of a name.
    columns = ",\n  ".join(["*", *added])
    query = f"SELECT\n  {columns}\nFROM {source.as_(_ALIAS).sql(sql.name)}"
    sql.check_length(len(query))
    return query


def _of_feature(sql: Dialect, feature: Feature, how: Encoding) -> Term:
    x, listed = _column(sql, feature.name), feature.special or []
    if feature.type == "category":
        *outputs, missing = map(sql.literal, how.outputs(feature))
        groups = [*feature.values, *([value] for value in listed)]
        is_missing, *tests = _among(sql, x, [[None], *groups])
        other = outputs[len(feature.values) - 1]
        cases = [
            (test, output)
            for test, output in zip(tests, outputs, strict=True)
            if test and output is not other
        ]
        return _case([(is_missing, missing), *cases], other)
    kind, edges = types.from_name(feature.type), encoding.stored(feature).tolist()
    if kind == pa.bool_():
        x = exp.cast(x, "INT")
    if types.family(kind) == "number":
        is_missing, tests = sql.is_missing(x), [sql.is_below(x, edge) for edge in edges]
        set_apart = [
            (sql.is_special(x, float(v) if v in _INFINITIES else v * 1), i)
            for i, v in enumerate(listed)
        ]
    elif kind == types.NULL:  # it never had a value, so its column may be of any type
        is_missing, *set_tests = _among(sql, x, [[None], *([value] for value in listed)])
        is_missing = exp.or_(is_missing, exp.Lower(this=exp.cast(x, "TEXT")).eq("nan"))
        tests, set_apart = [], [(test, i) for i, test in enumerate(set_tests)]
    else:
        is_missing, tests = x.is_(exp.null()), [x < sql.time(edge, kind) for edge in edges]
        set_apart = [
            (x.eq(sql.time(ticks, kind)), i) for ticks, i in special.held(listed, kind).items()
        ]
    if how.encode == "interpolated":
        outputs = [_slope(sql, x, kind, len(edges), *each) for each in encoding.slopes(feature)]
        outputs += [exp.null() for _ in range(len(listed) + 1)]
    else:
        outputs = list(map(sql.literal, how.outputs(feature)))
    cases = [
        (is_missing, outputs[-1]),
        *((test, outputs[len(edges) + 1 + i]) for test, i in set_apart),
    ]
    if types.family(kind) == "number" and how.encode != "interpolated" and sql.can_search(edges):
        bucket = sql.bucket_of(x, edges)
        return _case(
            cases,
            bucket if how.encode == "bucket" else sql.item_at(outputs[: len(edges) + 1], bucket),
        )
    return _case([*cases, *zip(tests, outputs, strict=False)], outputs[len(edges)])


def _slope(
    sql: Dialect, x: Term, kind: pa.DataType, size: int, steps: float, low: float, width: float
) -> Term:
    if not width:
        return sql.literal(steps)
    past = (
        exp.cast(x, "DOUBLE") if types.family(kind) == "number" else sql.seconds(x, kind)
    ) - sql.literal(low)
    if sql.name == "postgres":  # there it is an error if a quotient underflows
        past = exp.case().when(past < sql.literal(width * 1e-300), "0").else_(past)
    return (sql.literal(steps) + past / sql.literal(width)) / sql.literal(size - 1.0)


def _key_tests(sql: Dialect, features: list[Feature]) -> list[Term]:
    each = []
    for name in features[0].key or ():
        with about(f"key {name!r}"):
            each.append(
                _among(
                    sql, _column(sql, name), [[(feature.key or {})[name]] for feature in features]
                )
            )
    return [exp.and_(*tests, copy=False) for tests in zip(*each, strict=True)]


def _among(sql: Dialect, x: Term, groups: list[list[Any]]) -> list[Term]:
    """Whether a column has one of each group's JSON values; None for an empty group.

    A null is in a group alone.
    """
    every = [value for group in groups for value in group if value is not None]
    kinds = {
        float if type(value) is int else type(value) for value in every if value not in _INFINITIES
    }
    if len(kinds) > 1 or not kinds <= {str, float, bool}:
        raise UsageError(
            "its values are nested or of several types, which no column of SQL can be; "
            "fit it as text"
        )
    if kinds == {float}:
        numbers = (
            [float(value) if value in _INFINITIES else value for value in group] for group in groups
        )
        return [
            sql.is_missing(x) if own == [None] else sql.is_among(x, own) if own else None
            for own in numbers
        ]
    return [
        x.is_(exp.null()) if own == [None] else x.isin(*map(sql.literal, own)) if own else None
        for own in groups
    ]


def _column(sql: Dialect, name: str) -> Term:
    return exp.Column(this=sql.identifier(name), table=exp.to_identifier(_ALIAS))


def _case(cases: list[tuple[Term, Term]], otherwise: Term) -> Term:
    return exp.Case(
        ifs=[exp.If(this=test, true=output) for test, output in cases], default=otherwise
    )
