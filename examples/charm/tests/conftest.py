"""Finds the charm, and the checkouts of pebble_charm and ops where those are not installed."""

import os
import sys
from pathlib import Path

CHARM = Path(__file__).resolve().parents[1]

sys.path += [str(CHARM / "src"), str(CHARM / "../../python")]
ops_dir = os.environ.get("OPS_DIR")
if ops_dir:
    sys.path += [ops_dir, f"{ops_dir}/testing/src"]
