"""The ops as C++ kernels for the CPU, which are compiled the first time that they are needed."""
