"""CUDA C that is compiled at run time, for the NVIDIA GPUs that Triton does not serve."""
