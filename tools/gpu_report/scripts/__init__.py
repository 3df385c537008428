"""What the report runs in processes of their own. Each writes its findings into a file of JSON."""
