"""What runs a program: torch, which is the reference, numba on the CPU, and Triton on CUDA."""
