"""Refuses an ops that is too old. The package imports this first, as its other modules would fail obscurely."""

import re

import ops

OLDEST = (2, 15)

_release = tuple(int(number) for number in re.findall(r"\d+", ops.__version__)[:2])
if _release < OLDEST:
    raise ImportError(
        f"pebble_charm needs ops {OLDEST[0]}.{OLDEST[1]} or later, but ops {ops.__version__} is installed: "
        "raise the version of ops in the charm's requirements"
    )
