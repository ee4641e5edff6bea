"""The layout that summaries and results share: a row for each key and feature, in columns."""
