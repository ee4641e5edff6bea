"""The mathematics, on NumPy and Arrow. Nothing here imports Beam."""
