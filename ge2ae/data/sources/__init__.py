"""Datasets that go by a name and not by a folder: `@NAME` of the catalogue, and `hf:ORG/NAME` of the Hub."""
