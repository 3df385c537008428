"""One run in its folder: train or fit, score, and write the record."""
