"""The public classes and functions that need no pipeline."""
