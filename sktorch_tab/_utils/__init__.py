"""Frames, weights, serialisation and the ONNX protocol. Nothing here imports torch."""
