"""A file for each family of kernels, with a list of CASES. Every file here is checked."""
