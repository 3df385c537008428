"""Reading data sets from disk, and writing those of the demo and the checks."""
