"""`make gpu-report`: everything that needs a GPU, in stages, into one folder.

The report itself imports only the standard library, so that it can describe a broken installation. Whatever needs
torch or ge2ae runs in a process of its own, as the modules in `scripts/` do.
"""
