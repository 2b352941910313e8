"""Running ONNX networks on a device, and checking its faster paths."""
