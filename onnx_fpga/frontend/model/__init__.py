"""What is read from an ONNX model before any node is lowered."""
