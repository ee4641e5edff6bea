"""Buckets that are chosen by a target, and what a target says of buckets."""
