"""Which of a batch's columns are features, and which of those hold categories."""

from beam_quantiles.columns import fields
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.sketch.options import Options


def find(options: Options, batch: Batch) -> tuple[list[Place], dict[str, str]]:
    """The columns to summarise, and a sample of each that is left out as text."""
    # A field of a nested column that is named, such as `data[value]`, can be a feature of its own.
    named_fields = [name for name in options.named_fields if fields.named(name, batch.names)]
    own_features = [name for name in named_fields if options.is_feature(name)]
    if own_features and options.absent == "zero":
        raise UsageError(
            f"absent='zero' is for the entries of a column, and {own_features[0]!r} is named "
            "on its own; name its column instead"
        )
    if options.columns is not None:
        return [Place(position, name) for position, name in enumerate(options.columns)], {}
    places = []
    text_columns = {}
    keys_and_weight = set(options.others)
    for position, name in enumerate(batch.names):
        if not isinstance(name, str):
            raise DataError(f"column names must be text, not {name!r}")
        if name in options.categorical:
            places.append(Place(position, name))
        elif name not in keys_and_weight and not batch.is_row_names(name):
            sample = None if is_categorical(options, batch, name) else batch.text_sample(name)
            if sample is None:
                places.append(Place(position, name))
            else:
                text_columns[name] = sample
    positions = {name: position for position, name in enumerate(batch.names)}
    for name in own_features:
        places.append(Place(positions[fields.column_of(name, positions)], name))
    return places, text_columns


def is_categorical(options: Options, batch: Batch, name: str) -> bool:
    if name in options.categorical:
        return True
    return options.text_is_categorical and batch.holds_text(name)
