"""Python functions over NumPy arrays, lifted by running their syntax on symbolic values."""
