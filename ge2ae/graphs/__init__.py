"""ONNX graphs from a raw image of any size to a model's answer. Importing a module of it needs the `onnx` extra."""
