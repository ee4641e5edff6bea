"""Gradients and losses, histograms, gains and splits."""
