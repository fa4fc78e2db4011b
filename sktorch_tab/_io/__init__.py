"""Fitted models as files: to load again, or to serve with ONNX."""
