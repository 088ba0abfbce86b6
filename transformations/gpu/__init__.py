"""Transformations that move work to a GPU and arrange it there."""
