"""What GPUs, cores and decoders can give."""
