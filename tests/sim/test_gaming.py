"""Gaming does not pay: no random mix of job options beats honest use by more than a few percent."""

import pytest

from tests.sim.gaming import SHARES, honest, play, random_tactics


def test_honest_use_gets_its_share():
    assert honest().funded == pytest.approx(SHARES["gamer"] / 100, rel=0.05)


@pytest.mark.parametrize("seed", range(12))
def test_no_mix_of_options_beats_it(seed):
    payoff = play(random_tactics(seed))
    assert payoff.funded <= 1.03 * honest().funded
    # Spare work is free because it takes only gaps, so whatever it gains on top must not come from the rival.
    assert min(payoff.funded + payoff.spare - honest().funded, honest().rival - payoff.rival) <= 0.03 * honest().funded
    assert payoff.rival >= 0.9 * honest().rival
