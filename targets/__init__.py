"""IR to C, CUDA and HIP; compiling, loading and running it; GPU emulation."""
