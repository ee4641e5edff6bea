"""Boundaries applied: to a table, to one row, and as SQL."""
