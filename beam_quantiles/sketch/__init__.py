"""Quantile summaries: their algebra, one alone, many in a table, and their stored bytes."""
