"""Trains gradient-boosted trees on any Beam runner, and writes them as an XGBoost model.

python pipelines/boosted_trees.py --input sample_data/flights.csv --target arr_delay \\
    --columns dep_delay,distance,hour,month --trees 10 --output model.json --runner FnApiRunner

One job buckets the features and keeps the small integers in OUTPUT.work. Each later job grows a few
trees, a layer at a time, and saves the model. Run the same command again to go on after an
interruption; if the input has changed meanwhile, it starts anew.
"""

import argparse
import sys

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

import beam_quantiles as bq
from beam_quantiles.training import Settings, Training


def main(argv: list[str] | None = None) -> None:
    parser = build_parser()
    args, beam_args = parser.parse_known_args(argv)
    arguments = vars(args)
    num_trees = arguments.pop("trees")
    trees_per_job = arguments.pop("trees_per_job")
    patience = arguments.pop("patience")
    if min(num_trees, trees_per_job, patience) < 1:
        parser.error("--trees, --trees-per-job and --patience must be positive")

    try:
        beam_args = with_package(beam_args)
        FileSystems.set_options(PipelineOptions(beam_args))
        settings = Settings(**arguments)
        training = Training(settings, lambda: beam.Pipeline(options=PipelineOptions(beam_args)))
    except (bq.UsageError, bq.DataError) as error:
        sys.exit(f"error: {error}")
    for note in training.notes:
        print(f"warning: {note}", file=sys.stderr)

    num_printed = 0
    while True:
        losses = training.losses[:num_trees]
        for number, by_dataset in enumerate(losses[num_printed:], num_printed + 1):
            figures = [f"{dataset} loss {loss:.6g}" for dataset, loss in by_dataset.items()]
            print(f"tree {number}:", *figures, flush=True)
        num_printed = len(losses)

        stopped_at = early_stop(losses, patience)
        num_kept = stopped_at or len(losses)
        training.save(num_kept)
        if stopped_at or len(losses) == num_trees:
            break
        training.grow(min(trees_per_job, num_trees - len(losses)))
    if stopped_at:
        print(
            f"Stopped early, as tree {stopped_at + patience} was no better than tree {stopped_at}"
        )
    print(f"Wrote {num_kept} trees to {args.output}")


def early_stop(losses: list[dict[str, float]], patience: int) -> int | None:
    """How many trees had the lowest held-out loss, once `patience` more have not bettered it."""
    held_out = [by_dataset["validation"] for by_dataset in losses if "validation" in by_dataset]
    best = 0
    for number, loss in enumerate(held_out):
        if loss < held_out[best]:
            best = number
        if number - best >= patience:
            return best + 1
    return None


def with_package(beam_args: list[str]) -> list[str]:
    """Beam's flags, with those that bring this package to remote workers in all the jobs."""
    given = PipelineOptions(beam_args).view_as(SetupOptions).extra_packages or []
    packages = bq.pipeline_options(beam_args).view_as(SetupOptions).extra_packages or []
    staged = [path for path in packages if path not in given]
    return [*(f"--extra_package={path}" for path in staged), *beam_args]


def build_parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(
        description=__doc__, allow_abbrev=False, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--input", required=True, help="a file, folder or glob")
    add("--target", required=True)
    add("--output", required=True, help="the model, in XGBoost's JSON format")
    add("--columns", type=names, help="the features (default: all numeric columns)")
    add("--categorical", type=names, default=[], help="features of categories")
    add("--weight", help="the column of row weights")
    add("--loss", choices=["squared", "logistic"], default="squared")
    add("--validation", help="held-out data, to stop early by")
    counts = {"trees": 30, "trees-per-job": 3, "patience": 10, "depth": 6, "num-buckets": 256}
    for name, count in counts.items():
        add(f"--{name}", type=int, default=count, help="(default %(default)s)")
    rates = {"learning-rate": 0.3, "l1": 0, "l2": 1, "tree-complexity": 0, "min-child-weight": 1}
    for name, rate in rates.items():
        add(f"--{name}", type=float, default=float(rate), help="(default %(default)s)")
    return parser


if __name__ == "__main__":
    main()
