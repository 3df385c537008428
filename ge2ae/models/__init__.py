"""Networks and losses. Only `ge2ae.py` and `probes.py` depend on OpenMMLab."""
