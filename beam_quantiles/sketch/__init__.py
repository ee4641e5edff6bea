"""Quantile summaries: their algebra, one alone, many in columns, exact passes, and their stored
bytes.
"""
