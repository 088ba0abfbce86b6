"""Calls that stay with NumPy, SciPy or Python, between the loops that we compile."""
