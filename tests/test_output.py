"""What a model's output means: from the setting, or else from evidence."""

import re

import pytest
import torch
from matplotlib.text import Text
from torch import nn
from torch.nn import functional as F

from tests.explorers import sent
from tests.saved_files import view_in, words_in
from tests.support import Wired, cnn, gap, gradient, has_note, image, pixels, run
from xai_widgets import InputError, Result, StudyExplorer, compare, inspect_removal, sanity_check

X = image()[None]
QUICK = {"methods": "gradient", "n_samples": 2}


def shown(result):
    return {prediction.index: prediction.probability for prediction in result.predictions}


def with_loss(loss):
    return Wired(lambda m, x: m[0](x), nn.ModuleList([cnn(), loss]))


@pytest.mark.parametrize(
    ("model", "output", "reading"),
    [
        (cnn(), "auto", lambda z: z.softmax(0)),
        (cnn(), "multi_label", torch.sigmoid),
        (cnn(), "value", lambda z: z),
        (with_loss(nn.BCEWithLogitsLoss()), "auto", torch.sigmoid),
        (with_loss(nn.BCEWithLogitsLoss()), "logits", lambda z: z.softmax(0)),
        (Wired(lambda m, x: m(x).sigmoid()), "value", torch.sigmoid),
        (Wired(lambda m, x: m(x).sigmoid()), "multi_label", torch.sigmoid),
        (Wired(lambda m, x: m(x).softmax(1)), "probabilities", lambda z: z.softmax(0)),
        (Wired(lambda m, x: 0.9 * m(x).sigmoid() + 0.05), "auto", lambda z: 0.9 * z.sigmoid() + 0.05),
        (Wired(lambda m, x: m(x).sigmoid().sqrt()), "auto", lambda z: z.sigmoid().sqrt()),
        (Wired(lambda m, x: m(x).clamp(0, 1)), "probabilities", lambda z: z.clamp(0, 1)),
    ],
)
def test_the_probabilities_follow_the_reading(model, output, reading):
    wanted = reading(cnn()(X)[0].detach())
    got = shown(run(model, output=output, **QUICK))
    assert got == pytest.approx({index: float(wanted[index]) for index in got}, abs=1e-5)


def test_the_mean_of_two_sigmoids_is_a_probability():
    model = Wired(lambda m, x: (m(x).sigmoid() + (m(x) - 3).sigmoid()) / 2, cnn(classes=1))
    assert shown(run(model, **QUICK))[1] == pytest.approx(model(X).item(), abs=1e-5)


def test_an_assumed_softmax_names_the_setting():
    assert has_note(run(**QUICK), "output='multi_label'")
    assert not has_note(run(output="logits", **QUICK), "output=")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (with_loss(nn.MSELoss()), "may be a regression"),
        (cnn()[:3], "may be features"),
        (Wired(lambda m, x: 100 * m(x).softmax(1)), "outside 0..1"),
        (nn.Sequential(nn.Flatten(), nn.Linear(768, 3)), "looks untrained"),
    ],
)
def test_doubt_is_a_caution(model, words):
    assert any(words in note for note in run(model, **QUICK).record.cautions)


def test_an_embedding_is_refused_unless_it_is_asked_for():
    model = Wired(lambda m, x: F.normalize(m(x)))
    with pytest.raises(InputError, match="embedding"):
        run(model)
    assert gap(run(model, output="value", target=2, **QUICK).attributions["gradient"], gradient(model, X, 2)[0]) < 1e-4


def test_logits_are_not_probabilities():
    with pytest.raises(InputError, match="output='logits'"):
        run(Wired(lambda m, x: m(x) - 5), output="probabilities")


def test_labels_choose_among_several_heads():
    model = Wired(lambda m, x: (m[0](x), m[1](x)), nn.ModuleList([cnn(classes=3), cnn(classes=7)]))
    top = run(model, labels=list("abc"), **QUICK).predictions[0]
    assert top.probability == pytest.approx(cnn(classes=3)(X).softmax(1).max().item(), abs=1e-5)


def test_a_negative_value_is_explained_and_shown_as_it_stands(tmp_path):
    model = Wired(lambda m, x: m(x) - 30, cnn(classes=1))
    result, value = run(model, output="value", **QUICK), model(X).item()
    assert gap(result.attributions["gradient"], gradient(model, X, 0)[0]) < 1e-4
    assert shown(result) == pytest.approx({0: value})
    for text in (str(result), str(Result.open(result.save(tmp_path / "a.json")))):
        assert f"output ({value:.4g})" in text
        assert "class" not in text.splitlines()[0]
    (on_page,) = view_in(result.save(tmp_path / "a.html"))["result"]["classes"]
    assert on_page["share"] == f"−{-value:.4g}"


def test_a_value_has_no_probability_to_lose():
    result = run(output="value", metrics=["deletion"], **QUICK)
    assert result.scores["gradient"].deletion is None
    assert torch.isfinite(result.attributions["gradient"]).all()


def test_a_log_sigmoid_is_read_as_independent_logits():
    wanted, got = cnn()(X)[0].detach().sigmoid(), shown(run(Wired(lambda m, x: F.logsigmoid(m(x))), **QUICK))
    assert got == pytest.approx({index: float(wanted[index]) for index in got}, abs=1e-5)


def test_a_projection_beside_the_logits_is_passed_over():
    parts = nn.ModuleList([cnn(), cnn(1, classes=16)])
    got = shown(run(Wired(lambda m, x: (m[0](x), F.normalize(m[1](x))), parts), **QUICK))
    assert got == pytest.approx(shown(run(**QUICK)), abs=1e-5)


def test_the_methods_paragraph_of_a_value_speaks_of_no_logit(tmp_path):
    run(output="value", **QUICK).save(tmp_path / "report.md")
    assert "logit" not in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_a_single_value_is_not_swapped_with_itself():
    check = sanity_check(cnn(classes=1), X[0], output="value", **QUICK)
    assert list(check.to_frame().stage) == ["down to head", "down to features.3", "all layers"]
    assert "swapped" not in check.text
    assert len(check.figure().axes[-1].lines[0].get_xdata()) == 3


@pytest.mark.parametrize("analysis", [sanity_check, inspect_removal])
def test_the_analyses_of_a_value_speak_of_no_class_or_logit(analysis):
    found = analysis(cnn(classes=2), X[0], output="value", removal_samples=2, **QUICK)
    words = " ".join([repr(found), *(text.get_text() for text in found.figure().findobj(Text))])
    assert not re.findall("logit|class", words)


def test_the_pages_of_a_value_speak_of_no_logit(tmp_path):
    model = cnn(classes=1)
    model.head.weight.data = -model.head.weight.data.abs()
    settings = {"output": "value", "methods": "gradcam", "n_samples": 2, "removal_samples": 2, "progress": False}
    page = words_in(run(model, **settings).save(tmp_path / "a.html"))
    assert "further the value falls" in page
    assert "no place counts for this output" in page
    study = compare({"a": model}, {"i": pixels(0)}, out=tmp_path / "study", preprocess="imagenet", **settings)
    explorer = StudyExplorer(study)
    assert "logit" not in str(sent(explorer._overview)["columns"])
    explorer.close()
    assert "logit" not in study.select().save(tmp_path / "b.html").read_text(encoding="utf-8")
    paper = study.save(tmp_path / "c.tex", style="paper").read_text(encoding="utf-8")
    assert not re.findall(r"logit|\bclass\b", paper)


def test_a_temperature_beside_an_embedding_is_no_score():
    with pytest.raises(InputError, match="embedding of length 1"):
        run(Wired(lambda m, x: (F.normalize(m(x)), x.new_tensor(14.0))), **QUICK)
