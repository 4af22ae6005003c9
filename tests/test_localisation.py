"""Scores against a mask, from `evaluate` to a stored result."""

import numpy as np
import pytest
import torch
from torchvision import transforms

from tests.support import has_note, pixels, run
from xai_widgets import Box, InputError, Method, Metric, Result
from xai_widgets.images.mask import optional_mask

# The input has the picture's size, and yet shows only its middle.
ZOOM = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(16), transforms.ToTensor()])
PICTURE, BOX = pixels(shape=(16, 16, 3)), Box(4, 4, 8, 8)


def scores_of(values, kind="relevance", **settings):
    method = Method(lambda model, x, targets: values.to(x).expand(len(x), -1, -1, -1), name="fixed", kind=kind)
    return run(methods=method, **{"metrics": "localisation", "mask": BOX, **settings}).scores["fixed"]


def zoomed(mask=BOX, img=PICTURE, **settings):
    return run(img=img, mask=mask, **{"preprocess": ZOOM, "metrics": "localisation", **settings})


def test_mass_and_pointing_have_their_closed_forms():
    values = torch.zeros(3, 16, 16)
    values[:, 5, 5] = torch.tensor([4.0, -1, 0])
    values[0, 0, 0], values[0, 15, 15] = 1, -6
    relevance, gradient = scores_of(values), scores_of(values, "gradient")
    assert (relevance.mass_in_mask, relevance.pointing, relevance.mask_area) == (3 / 4, 1, 1 / 16)
    assert (gradient.mass_in_mask, gradient.pointing) == (5 / 12, 0)


def test_a_uniform_map_scores_the_masks_share_of_the_area():
    score = scores_of(torch.ones(1, 16, 16))
    assert (score.mass_in_mask, score.pointing, score.cell("mass_in_mask").detail) == (1 / 16, 1 / 16, "area 6.2%")


@pytest.mark.parametrize(("value", "words"), [(0, "all zero"), (-1, "no positive importance")])
def test_a_map_without_mass_has_no_number(value, words):
    score = scores_of(torch.full((1, 16, 16), value))
    assert (score.mass_in_mask, score.unavailable) == (None, None)
    assert words in score.cell("mass_in_mask").failure


def test_it_is_on_by_default_with_a_mask_and_explains_itself_without_one():
    assert "localisation" in run(mask=BOX, removal_samples=1).settings.metrics
    assert "localisation" not in run(removal_samples=1).settings.metrics
    without = run(metrics="localisation")
    assert without.scores["grad_cam"].pointing is None
    assert has_note(without, "has no mask")


@pytest.mark.parametrize(
    ("mask", "words"), [(np.zeros((16, 16)), "empty"), (np.eye(9), "9×9"), (b"?", "not a picture")]
)
def test_a_bad_mask_raises_or_in_a_study_empties_its_own_cells(mask, words):
    with pytest.raises(InputError, match=words):
        zoomed(mask)
    result = zoomed(optional_mask(mask), metrics=["localisation", "sparseness"])
    score = result.scores["integrated_gradients"]
    assert (score.mass_in_mask, score.sparseness > 0, has_note(result, words)) == (None, True, True)


def test_a_result_repeats_without_moving_its_mask_twice(tmp_path):
    first = zoomed()
    assert first.scores["integrated_gradients"].mask_area == pytest.approx(1 / 4, abs=1 / 256)
    stored = Result.open(first.save(tmp_path / "a.json"))
    for settings in (first.settings, {**stored.settings, "preprocess": ZOOM}):
        for img in (PICTURE, first.input):
            assert run(img=img, **settings).scores == first.scores
    plain = {"preprocess": transforms.ToTensor()}
    assert zoomed(first.settings.mask, **plain).scores == zoomed(**plain).scores
    with pytest.raises(InputError, match="stored result"):
        zoomed(stored.settings.mask, **plain)


def test_a_users_metric_gets_the_mask_on_the_inputs_grid():
    first_row = Metric(lambda mask: float(mask.nonzero()[0, 0]), name="first_row", better="lower")
    assert zoomed(Box(6, 6, 9, 9), metrics=first_row).scores["grad_cam"].first_row == 4
