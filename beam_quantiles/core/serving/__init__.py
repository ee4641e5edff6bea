"""Boundaries applied without a batch: to one row in plain Python, and by a database."""
