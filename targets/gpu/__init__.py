"""Running on a GPU: the table of driver calls, the runtime above it, and device arrays."""
