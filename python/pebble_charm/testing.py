"""Lets a unit test see what a charm sent, and choose what the daemon answers.

A charm runs under ops.testing without this module too.
"""

from ._simulated import FakeDaemon

__all__ = ["FakeDaemon"]
