"""Extraction beside its peers: speed and agreement."""
