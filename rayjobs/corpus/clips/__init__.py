"""`rayjobs clips`: finding clips of one person in one shot, and the figures by which they are chosen."""
