"""Everyone acts at once on a faulty world, which judges them. `benchmarks/` runs more seeds."""

import pytest

from tests.simulation.scene import simulate
from tests.simulation.undone import first_to_notice


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_no_guest_is_hurt(first):
    for seed in range(first, first + 25):
        scene = simulate(seed)
        assert scene.violation is None, str(scene)


def test_a_seed_replays_exactly():
    assert simulate(7).history == simulate(7).history


def test_the_judge_notices_when_commands_ignore_claims():
    assert first_to_notice("commands count claims", range(500))
