"""The encoder file, the other sources of an encoder, and the backbones that put one in a model."""
