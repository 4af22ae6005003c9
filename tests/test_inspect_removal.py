import numpy as np
import pytest
import torch

from tests.support import NASTY, cnn, image, linear, own_gradient
from tests.test_exports import assert_nothing_overlaps
from xai_widgets import InputError, Method, inspect_removal
from xai_widgets.analysis.removal import SHARES
from xai_widgets.export.screen_arrays import arrays_of


@pytest.fixture(scope="module")
def looked():
    methods = ["ig", "gradcam", "gbp", Method(own_gradient, name=NASTY * 4, kind="gradient")]
    return inspect_removal(cnn(), image(shape=(3, 40, 30)), methods=methods, ig_steps=6, fill="blur", batch_size=5)


def test_each_point_is_the_models_logit_on_the_picture_shown(looked):
    result, frame = looked.result, looked.to_frame()
    assert list(result.verdicts) == ["removal"]
    assert frame.method.nunique() == 4 + 3
    for row in frame[frame.method.isin(result.scores)].itertuples():
        top, x, b = looked.top(row.method, row.share), result.input, result.record.fill
        logits = cnn()(torch.stack([torch.where(top, x, b), torch.where(top, b, x)]))[:, result.target]
        assert [row.kept, row.removed] == pytest.approx(logits.tolist(), abs=1e-5)
        assert float(top.float().mean()) == pytest.approx(row.share, abs=0.005)


def test_on_a_linear_model_the_true_map_removes_the_largest_terms():
    model, x = linear((3, 10, 10)), image(shape=(3, 10, 10))
    frame = inspect_removal(model, x, methods="ig", target=0, fill="zero").to_frame()
    terms = (model[1].weight[0].reshape(x.shape) * x).sum(0).flatten().sort(descending=True).values
    wanted = [(terms[round(100 * share) :].sum() + model[1].bias[0]).item() for share in SHARES]
    assert list(frame[frame.method == "integrated_gradients"].removed) == pytest.approx(wanted, abs=1e-5)


def test_the_panel_scrubs_to_the_same_cells(looked):
    steps = arrays_of(looked.result.record).steps(looked._middles["grad_cam"], SHARES)
    for step, share in enumerate(SHARES):
        np.testing.assert_array_equal(steps <= step, looked.top("grad_cam", share))


def test_the_figure_shows_the_share_asked_for(looked):
    figure = looked.figure(share=0.31)
    assert_nothing_overlaps(figure)
    whole, cut = (np.asarray(figure.axes[place].images[0].get_array()) for place in (0, 1))
    top = looked.top("integrated_gradients", 0.3).numpy()
    np.testing.assert_array_equal(cut[~top], whole[~top])
    assert (cut != whole).any(-1)[top].mean() > 0.95
    with pytest.raises(InputError, match="share"):
        looked.figure(share=30)
    with pytest.raises(InputError, match="grad_cam"):
        looked.top("gradcam", 0.3)
