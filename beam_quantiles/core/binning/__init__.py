"""Choosing boundaries, searching them and merging them by a target; results, their JSON and their tables."""
