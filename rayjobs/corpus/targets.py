"""What a dataset can be exported to. Light to import, for the command line."""

from enum import StrEnum


class Target(StrEnum):
    POSE = "pose"
    OPENPOSE = "openpose"
    SIGNVERSE = "signverse"
    NATIVE = "native"
