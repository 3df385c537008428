"""What several packages need: files, locks, the console, errors and plug-ins."""
