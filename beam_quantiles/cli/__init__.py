"""The `beam-quantiles` command."""
