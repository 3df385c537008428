"""Networks and losses. Only `ge2ae.py`, `gfnet_backbone.py` and `probes.py` depend on OpenMMLab."""
