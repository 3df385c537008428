"""From result records to tables. Nothing here imports torch or OpenMMLab."""
