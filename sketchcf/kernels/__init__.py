"""What kernels are made with: the Numba set-up, SIMD, and tools for arrays and threads."""
