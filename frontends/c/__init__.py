"""C functions. Each is translated into a Python syntax tree with C's operations, then lifted."""
