"""Poses, as a job for the engine."""
