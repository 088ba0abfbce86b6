"""Callable kernels: from the arguments of a call to the code that runs it."""
