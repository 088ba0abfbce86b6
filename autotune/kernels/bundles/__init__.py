"""Folders of compiled kernels, for processes that have no compiler and no database."""
