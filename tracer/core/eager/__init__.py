"""The Kernels of eager mode: how many are kept, and how they serve changing sizes."""
