"""Variants in studies, in the explorer and on the command line."""

from collections import OrderedDict

import pytest
from torch import nn

from tests.explorers import shown
from tests.study_support import album, assert_cells_kept, refused, tiny, watched
from tests.support import Wired, cnn, gap, run, spied
from tests.test_variants import EARLY, activations
from xai_widgets import InputError, Method, Result, Study, StudyExplorer
from xai_widgets.cli import main

CAM, BLUR = f"layer_cam@{EARLY}", "integrated_gradients@blur"
REMOVAL = {"metrics": ["removal"]}


@pytest.fixture
def photos(tmp_path):
    return album(tmp_path / "photos")


def gains(study, method):
    return list(study.to_frame().query("method == @method").removal_gain)


def test_a_study_grows_by_variants_and_drops_and_recomputes_them(photos, tmp_path):
    out = tmp_path / "out"
    before = tiny(photos, out, methods=["layer_cam", "ig"], **REMOVAL).to_frame()
    with watched() as cells:
        study = tiny(photos, out, methods=[f"LayerCAM@{EARLY}", "ig@blur"], **REMOVAL)
        tiny(photos, out)
    assert sorted(method for _, method, _ in cells) == [BLUR] * 3 + [CAM] * 3
    assert_cells_kept(before, study.to_frame())
    plain = tiny(photos, tmp_path / "plain", methods=["layer_cam", "ig"], layer=EARLY, baseline="blur", **REMOVAL)
    assert gains(study, CAM) == pytest.approx(gains(plain, "layer_cam"), 1e-4)
    assert gains(study, BLUR) == pytest.approx(gains(plain, "integrated_gradients"), 1e-4)
    layers = study.to_frame().groupby("method").cam_layer.first()
    assert (layers["layer_cam"], layers[CAM]) == ("features", EARLY)

    with watched() as cells:
        tiny(photos, out, recompute=["ig@blur"])
    assert {method for _, method, _ in cells} == {BLUR}
    left = Study.open(out).drop(methods=["layer_cam", "IG@blur"]).to_frame()
    assert set(left.method) == {CAM, "integrated_gradients"}


def test_a_users_method_takes_its_variants_with_it(photos, tmp_path):
    methods = [Method(activations, kind="relevance"), f"activations@{EARLY}", CAM]
    study = tiny(photos, tmp_path / "out", methods=methods, metrics="sparseness")
    assert not study.to_frame().error.any()
    assert set(study.drop(methods="activations").to_frame().method) == {CAM}


def test_a_variant_is_unavailable_on_a_model_without_its_layer_and_refused_if_none_has_it(photos, tmp_path):
    out, models = tmp_path / "out", {"a": cnn(), "b": Wired(lambda net, x: net(x))}
    tiny(photos, out, models, methods=["layer_cam", CAM], **REMOVAL)
    study = tiny(photos, out, {"c": models["b"]})
    frame = study.to_frame()
    lacks = (frame.method == CAM) & (frame.model != "a")
    assert set(frame.error[lacks]) == {f"the model has no layer {EARLY!r}"}
    assert list(frame.removal_gain.isna()) == list(lacks)
    with refused(out, "layer_cam@feature.2 cannot be run on any of the models. Model a: .* Did you mean"):
        tiny(photos, out, models, methods="layer_cam@feature.2")

    widget = StudyExplorer(Study.open(out, models=models))
    for model, methods in (("a", ["layer_cam", CAM]), ("b", ["layer_cam"])):
        explorer = widget.explore(model, "0.png")
        found = {name: score.removal_gain for name, score in explorer.wait().scores.items()}
        explorer.close()
        rows = frame[(frame.model == model) & (frame.image == "0.png")].set_index("method")
        assert found == pytest.approx(rows.removal_gain[methods].to_dict(), 1e-3)
    widget.close()


def test_a_papers_table_and_grid_tell_variants_apart(photos, tmp_path):
    study = tiny(photos, tmp_path / "out", methods=[CAM, "smooth_layer_cam", "ig@blur"], **REMOVAL)
    titles = [f"LayerCAM at {EARLY}", "Integrated Gradients (blur baseline)"]
    table = study.save(tmp_path / "all.tex", style="paper").read_text()
    assert all(words in table for words in (titles[0], "(blur baseline)", "CAMs by default at features."))
    assert "zero baseline" not in table
    assert "CAMs" not in study.save(tmp_path / "one.tex", style="paper", methods=[CAM]).read_text()
    words = {word for text in study.grid(1).texts for word in text.get_text().split()}
    assert words >= {word for title in titles for word in title.split()}


def test_titles_that_are_too_long_for_a_figure_keep_the_end_that_tells_them_apart(photos, tmp_path):
    stem = "a_very_long_name_of_an_encoder_that_fits_in_no_figure" * 8
    model = nn.Sequential(OrderedDict({stem: cnn()}))
    study = tiny(photos, tmp_path / "out", model, methods=[f"layer_cam@{stem}.features.{n}" for n in (0, 2)], **REMOVAL)
    for figure in (study.figure(), study.grid(1, width=3)):
        cut = [text.get_text() for text in figure.texts if "…" in text.get_text()]
        assert [text[-2:] for text in cut] == [".0", ".2"]


@pytest.mark.parametrize(("fill", "favoured"), [("blur", BLUR), ("zero", "integrated_gradients")])
def test_the_fill_favours_only_the_form_whose_baseline_it_is(photos, tmp_path, monkeypatch, fill, favoured):
    names, seen = ["integrated_gradients", BLUR], []

    def reservations(verdict, titles, favoured, class_blind):
        seen.append(favoured)
        return verdict

    with monkeypatch.context() as patch:
        patch.setattr("xai_widgets.metrics.removal.verdict.with_reservations", reservations)
        run(methods=names, fill=fill, **REMOVAL)
    assert seen == [[favoured]]

    tiny(photos, tmp_path / "out", methods=names[:1], fill=fill, **REMOVAL)
    record = tiny(photos, tmp_path / "out", methods=names, fill=fill, **REMOVAL).summary().record
    contest = record._contests["a"]["removal"]
    assert [name for name in names if contest._is_favoured(name)] == seen[0]


def test_the_explorer_keeps_a_variant_when_the_runs_layer_or_baseline_changes(make):
    model, sizes = spied()
    cam = f"layer_cam@net.{EARLY}"
    explorer = make(model, methods=[cam, "ig@blur"], metrics="sparseness")
    before, passes = explorer.wait(), sum(sizes)
    explorer.baseline, explorer.layer = "black", "net.features.0"
    assert explorer.wait().scores == before.scores
    assert sum(sizes) == passes
    assert {"layer", "baseline"} <= set(shown(explorer)["columns"][0]["ignores"])

    explorer.methods = [cam, "layer_cam"]
    after = explorer.wait().attributions
    assert gap(after[cam], before.attributions[cam]) == 0
    assert gap(after["layer_cam"], run(methods="layer_cam", layer="features.0").attributions["layer_cam"]) < 1e-4


def test_the_explorer_refuses_an_unknown_layer_at_once(make):
    with pytest.raises(InputError, match="no layer 'nowhere'"):
        make(methods="grad_cam@nowhere")
    explorer = make(methods=CAM, metrics="sparseness")
    with pytest.raises(InputError, match="no spatial feature map"):
        explorer.methods = [CAM, "grad_cam@head"]
    assert list(explorer.wait().attributions) == [CAM]


def test_the_command_takes_variants(photos, tmp_path):
    flags = ["--model", "tests.support:cnn", "--preprocess", "imagenet", "--metrics", "sparseness", "--ig-steps", "6"]
    out = tmp_path / "a.json"
    assert main(["explain", str(photos / "0.png"), *flags, "--methods", f"{CAM},ig@blur", "--out", str(out)]) == 0
    assert Result.open(out).scores == run(None, photos / "0.png", methods=[CAM, BLUR], metrics="sparseness").scores
