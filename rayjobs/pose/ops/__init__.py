"""The per-pixel operations, in OpenCV and in CUDA."""
