"""The tuner. Only `api` and `location` are imported with treadle, and they import nothing slow."""
