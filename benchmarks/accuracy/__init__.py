"""Poses, tracks and cuts against labels."""
