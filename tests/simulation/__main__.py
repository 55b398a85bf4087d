"""Replay one seed, and print its history."""

import sys

from tests.simulation.scene import simulate

scene = simulate(int(sys.argv[1]))
print(scene)
sys.exit(scene.violation)
