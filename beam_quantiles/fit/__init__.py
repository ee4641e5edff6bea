"""From summaries to quantiles, boundaries, supervised buckets and drift."""
