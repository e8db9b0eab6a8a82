"""What the classical models of `ai.onnx.ml` are built from."""
