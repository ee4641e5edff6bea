"""Summaries give quantiles and boundaries."""
