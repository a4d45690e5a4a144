"""PyTorch's side of the benchmarks: several formulations of each operation."""
