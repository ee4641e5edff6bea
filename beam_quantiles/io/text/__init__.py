"""The text formats: delimited, JSON Lines and LibSVM."""
