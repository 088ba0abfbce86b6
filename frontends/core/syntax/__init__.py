"""Lifts a Python syntax tree by running it on symbolic values. Python and C both use it."""
