"""Python functions: their source, their globals and closures, and the helpers that they call."""
