"""Hand-written kernels: their knobs as macros, their parameters' types, and the code that calls them."""
