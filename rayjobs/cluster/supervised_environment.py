"""Which of a driver's variables a supervised command sees."""

import os

from rayjobs.cluster.session import ADDRESS_VARIABLE

# Ray's token and addresses, and whatever makes a process part of a job. A command that starts a Ray of its
# own, or runs rayjobs, must not find itself in ours.
_PRIVATE_PREFIXES = (
    "RAY_ADDRESS",
    "RAY_API_SERVER_ADDRESS",
    "RAY_AUTH_",
    "RAY_JOB_",
    "RAY_NODE_",
    "RAY_RAYLET_",
    "RAY_REDIS_",
    ADDRESS_VARIABLE,
)


def user_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_PRIVATE_PREFIXES)}
