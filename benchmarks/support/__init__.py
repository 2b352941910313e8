"""What the benchmarks share: their clips, networks and peers, and how they are timed."""
