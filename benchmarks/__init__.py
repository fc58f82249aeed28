"""Measurements of speed and robustness. docs/ has the current figures and their commands."""
