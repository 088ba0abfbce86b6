"""Runs generated CUDA and HIP code on the CPU, and reports errors that a GPU would not detect."""
