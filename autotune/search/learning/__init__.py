"""What the default search learns from: its own trials, other studies, and other kernels."""
