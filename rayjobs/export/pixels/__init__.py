"""Samples with pixels: crops of a person, their poses in the crop, and a drawing, frame by frame."""
