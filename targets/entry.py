"""What generated code and its callers agree on."""

ENTRY_POINT, TIMESTAMPS, KERNEL_TABLE = "autotune_run", "autotune_timestamps", "autotune_kernels"
# Fault codes from this one up are beyond those of the program's checks, and end a call at once.
OUT_OF_MEMORY = 1 << 29
# A signal handler has raised an exception.
STOPPED = OUT_OF_MEMORY + 1
# A library call has raised one.
LIBRARY_FAILED = OUT_OF_MEMORY + 2
# The variable through which generated code makes library calls.
LIBRARY_HOOK = "autotune_library"
