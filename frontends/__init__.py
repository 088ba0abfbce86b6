"""Source code to IR."""
