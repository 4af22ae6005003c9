"""The removal test's verdict does not wait for draws that cannot change it."""

import numpy as np
import pytest
import torch
from torch import nn

from xai_widgets.engine.job import Job
from xai_widgets.metrics.removal.verdict import chance_draws_until_clear, is_far_behind
from xai_widgets.result import result_of
from xai_widgets.scoring.schedule import advance, prepare_image


def on_the_way(spot, batch_size):
    """The result after each batch, for a model that adds up one bright spot on a noisy picture."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 2, bias=False))
    x = torch.rand(1, 28, 28, generator=torch.Generator().manual_seed(0))
    x[0, spot, spot] += 1
    model[1].weight.data.zero_().view(2, 28, 28)[0, spot, spot] = 1
    settings = {"methods": "input_x_gradient", "metrics": "removal", "batch_size": batch_size, "device": "cpu"}
    prepared = prepare_image(model, x, settings)
    job = Job(prepared, prepared.settings)
    return [result_of(job) for _ in advance([job])]


def centre_draws(result):
    return result.record.control_scores["removal"]["centre"].removal_gain_draws


@pytest.mark.parametrize(("spot", "needed"), [(slice(0, 6), 4), (slice(12, 16), 10)], ids=["corner", "centre"])
def test_the_verdict_waits_for_the_centre_blob_only_while_it_is_a_rival(spot, needed):
    results, at_once = on_the_way(spot, 8), on_the_way(spot, 512)[-1]
    first, last = next(one for one in results if not one.verdict.pending), results[-1]
    assert (centre_draws(first), centre_draws(last)) == (needed, 10)
    assert first.record.finished == (needed == 10)
    assert first.verdict.text == last.verdict.text == at_once.verdict.text
    assert dict(last.verdict.controls) == pytest.approx(dict(at_once.verdict.controls), abs=1e-4)


def test_a_control_is_far_behind_only_beyond_doubt():
    leader = np.array([4.0, 5, 4, 5, 4, 5])
    controls = ([1, 1, 1, 1], [1, 1, 1], [1, 4.9, 1, 4.9], [4, 5, 4, 5])
    assert [is_far_behind(np.array(one), leader) for one in controls] == [True, False, False, False]


def test_random_maps_stop_once_the_leader_is_clear_of_them():
    chance = np.array([1.0, -1] * 5 + [0] * 30)  # the RMS of the first n is √(10 / n)
    for gain, count in ((4.1, 10), (3.3, 15), (2, 30)):
        leader = np.full(10, gain)
        assert {chance_draws_until_clear(leader, chance[:known]) for known in (count, 40)} == {count}
    assert chance_draws_until_clear(np.full(10, 3.3), chance[:12]) == 30
    assert chance_draws_until_clear(np.full(35, 0.1), chance[:35]) == 35
