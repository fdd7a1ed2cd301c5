"""A hundred programs drawn from a seed, to find the cliffs that a few chosen benchmarks would hide."""
