"""The version of ge2ae."""

VERSION = "0.1.0"
