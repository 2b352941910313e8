"""Who is who, and where the cuts are: what only a whole video tells."""
