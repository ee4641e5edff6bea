"""Boundaries as one SELECT, with a CASE for each column."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlglot import exp

from beam_quantiles import limits
from beam_quantiles.apply import encoding, scaling
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.dialects import Dialect, Term
from beam_quantiles.apply.encoding import Encoding, Slope
from beam_quantiles.apply.searching import ColumnSearch
from beam_quantiles.apply.sql_labels import INFINITIES, among
from beam_quantiles.columns import special, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, about
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature

_ALIAS = "_rows"  # SQLite takes an unknown name for text, unless it has a table's before it


class _Conditions(NamedTuple):
    """What can be asked of a column of numbers or times."""

    is_missing: Term
    is_below: list[Term]  # for each boundary
    is_special: list[tuple[Term, int]]  # each with the number of its special value


def select(
    bucketizer: Bucketizer, dialect: str, table: str | Sequence[str], other_columns: Sequence[str]
) -> str:
    """The query for all columns of `table`, and one more for each feature.

    `other_columns` are any more that the table is known to have.
    """
    sql = Dialect(dialect)
    new_names = [bucketizer.encodings.name(name) for name in bucketizer.searches]
    sql.check_names_differ([*bucketizer.needed, *new_names], other_columns)
    source = _source(sql, table)
    num_cases = len(bucketizer.table) + bucketizer.table.offsets[-1]
    if num_cases > limits.SQL_CASES:
        raise UsageError(
            f"the query would have {num_cases:,} cases, and the limit is {limits.SQL_CASES:,}"
        )
    sql.check_columns(len({*bucketizer.needed}) + len(bucketizer.searches))

    added_columns = []
    length = 0
    for name, search in bucketizer.searches.items():
        with about(f"feature {name!r}"):
            term = _of_column(sql, search, bucketizer)
            aliased = exp.Alias(this=term, alias=sql.identifier(bucketizer.encodings.name(name)))
        text = aliased.sql(sql.name, copy=False)
        added_columns.append(text)
        length += len(text)
        sql.check_length(length)

    # sqlglot's own layout would also indent the lines of a name.
    columns = ",\n  ".join(["*", *added_columns])
    query = f"SELECT\n  {columns}\nFROM {source.sql(sql.name)}"
    sql.check_length(len(query))
    return query


def _source(sql: Dialect, table: str | Sequence[str]) -> Term:
    parts = table.split(".") if isinstance(table, str) else list(table)
    if not 1 <= len(parts) <= 3:
        raise UsageError(f"a table's name has one to three parts, not {table!r}")
    identifiers = [sql.identifier(part) for part in reversed(parts)]
    by_role = dict(zip(("this", "db", "catalog"), identifiers, strict=False))
    return exp.Table(**by_role).as_(_ALIAS)


def _of_column(sql: Dialect, search: ColumnSearch, bucketizer: Bucketizer) -> Term:
    """Its one feature's term, or a CASE over those of its keys."""
    if search.is_sparse:
        raise UsageError("a sparse or nested column has no SQL; see `columns`")
    features = list(conversion.features_of(search.table, bucketizer.by))
    how = bucketizer.encodings.of(search.column)
    terms = []
    for feature in features:
        if feature.type == "category":
            terms.append(_of_categories(sql, feature, search.category_type, how))
        else:
            terms.append(_of_boundaries(sql, feature, how))
    if not bucketizer.by:
        return terms[0]
    cases = list(zip(_key_conditions(sql, features, search.table.key_types), terms, strict=True))
    return _case(cases, otherwise=None)


def _of_categories(sql: Dialect, feature: Feature, label_type: ValueType, how: Encoding) -> Term:
    column = _column(sql, feature.name)
    *outputs, output_if_missing = map(sql.literal, how.outputs(feature))
    output_if_unlisted = outputs[len(feature.values) - 1]
    special_groups = [[value] for value in feature.special or ()]
    is_missing, *conditions = among(sql, column, [[None], *feature.values], label_type)
    conditions += among(sql, column, special_groups, special.AS_CATEGORIES)

    cases = [(is_missing, output_if_missing)]
    for condition, output in zip(conditions, outputs, strict=True):
        if condition and output is not output_if_unlisted:  # the last bucket is the ELSE
            cases.append((condition, output))
    return _case(cases, output_if_unlisted)


def _of_boundaries(sql: Dialect, feature: Feature, how: Encoding) -> Term:
    value_type = ValueType.named(feature.type)
    edges = encoding.thresholds(feature)
    special_values = feature.special or []
    column = _column(sql, feature.name)
    if value_type is types.BOOL:
        column = exp.cast(column, "INT")
    if how.encode in scaling.SCALINGS:
        conditions = _conditions(sql, column, value_type, [], special_values)
        is_special = [condition for condition, _ in conditions.is_special]
        without_value = [(each, exp.null()) for each in (conditions.is_missing, *is_special)]
        scale = scaling.scale_of(feature, how.encode)
        return _case(without_value, _scaled(sql, _amount(sql, column, value_type), scale))

    conditions = _conditions(sql, column, value_type, edges, special_values)
    if how.encode == "interpolated":
        slopes = encoding.slopes(feature)
        outputs = [_interpolated(sql, column, value_type, len(edges), slope) for slope in slopes]
        outputs += [exp.null() for _ in range(len(special_values) + 1)]
    else:
        outputs = [sql.literal(output) for output in how.outputs(feature)]
    ordinary_outputs = outputs[: len(edges) + 1]
    *special_outputs, output_if_missing = outputs[len(edges) + 1 :]

    cases = [(conditions.is_missing, output_if_missing)]
    cases += [(condition, special_outputs[number]) for condition, number in conditions.is_special]
    is_number = value_type.family == "number"
    if is_number and how.encode != "interpolated" and sql.can_search(edges):
        bucket = sql.bucket_of(column, edges)
        output = bucket if how.encode == "bucket" else sql.item_at(ordinary_outputs, bucket)
        return _case(cases, output)
    cases += zip(conditions.is_below, ordinary_outputs, strict=False)
    return _case(cases, ordinary_outputs[-1])


def _conditions(
    sql: Dialect,
    column: Term,
    value_type: ValueType,
    edges: list[Any],
    special_values: list[Any],
) -> _Conditions:
    if value_type.family == "number":
        is_special = []
        for number, value in enumerate(special_values):
            as_number = float(value) if value in INFINITIES else value * 1  # True is 1
            is_special.append((sql.is_special(column, as_number), number))
        for (least, greatest), number in special.ranges(special_values, value_type).items():
            is_special.append((sql.is_between(column, least, greatest), number))
        is_below = [sql.is_below(column, edge) for edge in edges]
        return _Conditions(sql.is_missing(column), is_below, is_special)

    if value_type == types.NULL:  # it never had a value, so its column may be of any type
        groups = [[value] for value in (None, *special_values)]
        is_null, *is_each = among(sql, column, groups, types.NULL)
        is_nan = exp.Lower(this=exp.cast(column, "TEXT")).eq("nan")
        is_special = [(condition, number) for number, condition in enumerate(is_each)]
        return _Conditions(exp.or_(is_null, is_nan), [], is_special)

    is_below = [column < sql.time(edge, value_type) for edge in edges]
    is_special = [
        (column.eq(sql.time(ticks, value_type)), number)
        for ticks, number in special.held(special_values, value_type).items()
    ]
    return _Conditions(column.is_(exp.null()), is_below, is_special)


def _amount(sql: Dialect, column: Term, value_type: ValueType) -> Term:
    """As a double; times in seconds."""
    return sql.seconds(column, value_type) if value_type.unit else exp.cast(column, "DOUBLE")


def _scaled(sql: Dialect, amount: Term, scale: scaling.Scale) -> Term:
    if scale.width:
        distance = amount - sql.literal(scale.origin)
        if sql.name == "postgres":  # where a quotient must not underflow
            is_at_origin = exp.Abs(this=distance.copy()) < sql.literal(scale.width * 1e-300)
            distance = exp.case().when(is_at_origin, "0").else_(distance)
        return distance / sql.literal(scale.width)
    one = sql.literal(1.0)
    sigmoid = one / (one + exp.Exp(this=-amount))
    flat_ends = [
        (amount < sql.literal(-scaling.SIGMOID_IS_FLAT), sql.literal(0.0)),
        (amount > sql.literal(scaling.SIGMOID_IS_FLAT), one),
    ]
    return _case(flat_ends, sigmoid)


def _interpolated(
    sql: Dialect,
    column: Term,
    value_type: ValueType,
    num_boundaries: int,
    slope: Slope,
) -> Term:
    if not slope.width:
        return sql.literal(slope.steps)
    past_low = _amount(sql, column, value_type) - sql.literal(slope.low)
    # A value may only round to the boundary. And in postgres a quotient must not underflow.
    if value_type.is_narrow_float or sql.name == "postgres":
        is_at_low = past_low < sql.literal(slope.width * 1e-300)
        past_low = exp.case().when(is_at_low, "0").else_(past_low)
    steps = sql.literal(slope.steps) + past_low / sql.literal(slope.width)
    return steps / sql.literal(num_boundaries - 1.0)


def _key_conditions(
    sql: Dialect, features: list[Feature], key_types: Sequence[ValueType]
) -> list[Term]:
    """For each feature, whether a row has its key."""
    keys = [feature.key or {} for feature in features]
    by_key_column = []
    for name, key_type in zip(keys[0], key_types, strict=True):
        with about(f"key {name!r}"):
            groups = [[key[name]] for key in keys]
            by_key_column.append(among(sql, _column(sql, name), groups, key_type))
    by_feature = zip(*by_key_column, strict=True)
    return [exp.and_(*conditions, copy=False) for conditions in by_feature]


def _column(sql: Dialect, name: str) -> Term:
    return exp.Column(this=sql.identifier(name), table=exp.to_identifier(_ALIAS))


def _case(cases: list[tuple[Term, Term]], otherwise: Term) -> Term:
    ifs = [exp.If(this=condition, true=output) for condition, output in cases]
    return exp.Case(ifs=ifs, default=otherwise)
