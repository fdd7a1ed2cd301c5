"""`treadle.jit`: Python functions of `te` tensors, called with arrays."""
