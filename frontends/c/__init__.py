"""C functions. They are put into Python's syntax with C's operations, and lifted like Python."""
