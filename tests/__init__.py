"""A package, so that a stray `tests` in site-packages does not shadow it in a new process."""
