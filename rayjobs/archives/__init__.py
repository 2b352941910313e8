"""Videos inside tar and zip files, which are read in place.

A member's path leads through its archive, as in /data/shard.tar/clips/a.mp4.
"""
