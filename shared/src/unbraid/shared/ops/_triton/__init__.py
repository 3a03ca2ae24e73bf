"""The ops as Triton kernels. Nothing here is imported until it is used."""
