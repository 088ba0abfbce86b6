"""Runs generated CUDA and HIP text on the CPU, and reports what a GPU would let slip."""
