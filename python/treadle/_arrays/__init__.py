"""NumPy's operations on whole `te` tensors. Each makes ordinary stages, as `te.compute` would."""
