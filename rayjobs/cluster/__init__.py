"""Slurm and Ray: allocations, nodes, jobs and supervised processes."""
