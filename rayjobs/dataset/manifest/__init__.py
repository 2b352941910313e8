"""From what users list to the videos that they mean."""
