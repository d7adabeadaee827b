"""Guards: ONNX wrappers that make a classifier immune to a few planted elements."""
