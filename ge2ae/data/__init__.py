"""Reading data sets from disk, and the generated demo data."""
