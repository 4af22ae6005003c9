"""Signals and volumes in stored results, the analyses, studies and `recommend`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import slow_formulas
from tests.shapes import VOLUME, both, net_for
from tests.support import image, own_gradient, run
from xai_widgets import InputError, Method, Result, Study, compare, evaluate, inspect_removal, recommend, sanity_check

FEW = {"n_samples": 2, "ig_steps": 2, "removal_samples": 2, "batch_size": 16}


@both
def test_a_stored_result_opens_whole(shape, tmp_path):
    result = run(net_for(shape), image(shape=shape), mask=image(2, shape[1:]) > 0, **FEW)
    result = Result(replace(result.record, spacing=(2.5, 0.7, 0.8)[: len(shape) - 1]))
    opened = Result.open(result.save(tmp_path / "r.json"))
    assert (opened.scores, opened.record.spacing) == (result.scores, result.record.spacing)
    for name in ("input", "picture", "mask", "fill"):
        assert torch.equal(getattr(opened.record, name), getattr(result.record, name))
    assert torch.equal(opened.draws("sensitivity"), result.draws("sensitivity"))
    assert run(net_for(shape), opened.input, **opened.settings).scores == result.scores
    assert np.array_equal(np.load(result.save(tmp_path / "r.npz"))["grad_cam"], result.attributions["grad_cam"])


@both
def test_the_analyses(shape):
    model, x = net_for(shape), image(shape=shape)
    removal = inspect_removal(model, x, methods="gradient", **FEW)
    row = removal.to_frame().query("method == 'gradient' and share == 0.3").iloc[0]
    kept = x.where(removal.top("gradient", 0.3), removal.result.record.fill)
    assert row.kept == pytest.approx(slow_formulas.f(model, kept, removal.result.target), abs=1e-5)
    blind = Method(lambda model, inputs, targets: inputs, "blind", "relevance")
    assert sanity_check(model, x, methods=["gradient", blind], **FEW).flagged == ("blind",)


@both
def test_a_study_in_other_units_resumes_and_repeats_evaluate(shape, tmp_path):
    models, out = {"net": net_for(shape)}, tmp_path / "study"
    inputs = {"a": 400 * image(1, shape), "b": 90 * image(2, shape)}  # alone, the second would get a tenth of σ
    masks = {name: image(3, shape[1:]) > 0 for name in inputs}
    settings = {"methods": ["ig", Method(own_gradient, kind="gradient")], "progress": False, **FEW}
    compare(models, {"a": inputs["a"]}, out=out, masks={"a": masks["a"]}, **settings)
    study = compare(models, {"b": inputs["b"]}, out=out, masks={"b": masks["b"]}, **settings)
    row = study.to_frame().query("image == 'b' and method == 'integrated_gradients'").iloc[0]
    alone = evaluate(
        models["net"], inputs["b"], seed=int(row.seed), noise_std=30, radius=20, mask=masks["b"], **settings
    )
    for key in ("infidelity", "sensitivity", "removal_gain", "mass_in_mask"):
        assert row[key] == pytest.approx(getattr(alone.scores["integrated_gradients"], key), rel=1e-3)
    with pytest.raises(InputError, match="noise_std was 30"):
        compare(models, inputs, out=out, noise_std=3, **settings)


def test_a_studys_methods_paragraph_is_about_volumes(tmp_path):
    settings = {"methods": "occlusion", "metrics": "removal", "removal_samples": 1, "progress": False}
    compare({"net": net_for(VOLUME)}, image(shape=(2, *VOLUME)), out=tmp_path / "study", **settings)
    study = Study.open(tmp_path / "study")
    paper = study.save(tmp_path / "table.tex", style="paper").read_text()
    text = study.save(tmp_path / "report.md").read_text() + paper
    assert "14 voxels" in paper
    assert "about 200 cells" in text
    assert "shorter side" not in text


@both
def test_recommend_tells_one_input_from_a_batch(shape):
    settings = {"methods": ["input_x_gradient", "gradient"], "progress": False, "tolerance": 1}
    model, inputs = net_for(shape), 30 * image(shape=(9, *shape))
    model.head.weight.data[0] = 1  # so that the class rests on the input, and not on a bias
    assert recommend(model, inputs[0], **settings).images == 1
    choice = recommend(model, inputs, **settings)
    assert choice.images > 1
    assert choice.method == "input_x_gradient"
