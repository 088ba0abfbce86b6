"""Hand-written CUDA, HIP and C functions as kernels, with knobs to tune."""
