"""An example plug-in for ge2ae. Its `pyproject.toml` names the three modules that ge2ae imports."""
