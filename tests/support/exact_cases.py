"""What the tests of exact share, with and without a pipeline."""

import beam_quantiles as bq


def everything(table, query, **options):
    """The truth: a summary that keeps every value, which is a full sort."""
    summaries = bq.FeatureSummaries(**options, epsilon=0)
    summaries.add(table)
    return (
        summaries.boundaries(query.num_buckets)
        if query.num_buckets
        else summaries.quantiles(query.at)
    )
