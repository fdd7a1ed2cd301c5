"""A folder for `sys.path`, which is how the alias reaches the fresh interpreters that `multiprocessing` starts."""
