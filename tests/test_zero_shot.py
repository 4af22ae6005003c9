"""CLIP and SigLIP with prompts for classes, against the libraries' own forward passes."""

import json
import shutil

import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from benchmarks.planted_clip import Captioned
from tests import two_towers
from tests.explorers import exported, say, shown
from tests.support import DEVICE, Wired, cnn, gap, has_note, image, pixels, run, seeded
from tests.two_towers import PROMPTS, own_logits, pipeline, text_inputs
from xai_widgets import (
    Evaluator,
    InputError,
    Method,
    MetricExplorer,
    Result,
    Study,
    StudyExplorer,
    compare,
    recommend,
    sanity_check,
)
from xai_widgets.cli import main
from xai_widgets.study.study import view_of

KINDS = pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
QUICK = {"methods": ["gradient"], "metrics": ["sparseness"], "device": DEVICE}
X, PICTURE = image(shape=(3, 32, 32)), Image.fromarray(pixels(shape=(40, 56, 3)))


def probabilities(result):
    return {one.label: one.probability for one in result.predictions}


def gradient_of(score, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(score(x), x)[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both models as `save_pretrained` leaves them, and pictures in class folders."""
    root = tmp_path_factory.mktemp("two_towers")
    for kind in ("CLIP", "Siglip"):
        pipeline(kind).save_pretrained(root / kind)
    for seed, name in enumerate(["cat", "dog", "dog"]):
        (root / "images" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(seed, (40, 56, 3))).save(root / "images" / name / f"{seed}.png")
    return root


@KINDS
@pytest.mark.parametrize("form", ["pipeline", "spec", "tokens"])
def test_the_input_the_probabilities_and_the_gradient_are_the_models_own(kind, form, folder):
    model = two_towers.hugging_face(kind)
    x = two_towers.processor(kind)(PICTURE, return_tensors="pt").pixel_values[0]
    given = {"pipeline": pipeline(kind), "spec": f"hf:{folder / kind}", "tokens": model}[form]
    tokens = {"prompts": text_inputs(kind)["input_ids"], "labels": PROMPTS} if form == "tokens" else {}
    result = run(given, PICTURE, **{"prompts": PROMPTS} | tokens, target="cow", **QUICK)
    assert gap(result.input, x) < (0.02 if tokens else 1e-6)  # a bare model has no processor, and gets the usual one
    logits = own_logits(model, kind, result.input).detach()
    wanted = logits.sigmoid() if kind == "Siglip" else logits.softmax(0)
    assert probabilities(result) == pytest.approx(dict(zip(PROMPTS, wanted.tolist(), strict=True)), rel=1e-3)
    assert (
        gap(result.attributions["gradient"], gradient_of(lambda z: own_logits(model, kind, z)[2], result.input)) < 1e-3
    )
    assert not result.record.cautions


@pytest.mark.parametrize("template", [None, "a red {}", "{}"])
def test_a_pipeline_gives_the_probabilities_of_its_own_call(template):
    given, names = pipeline(template=template), ["cat", "dog", "cow"]
    given.tokenizer.backend_tokenizer.normalizer = pytest.importorskip("tokenizers").normalizers.Replace(".", "")
    wanted = {one["label"]: one["score"] for one in given(PICTURE, candidate_labels=names)}
    result = run(given, PICTURE, prompts=names, **QUICK)
    assert probabilities(result) == pytest.approx(wanted, rel=1e-3)
    assert has_note(result, "puts each text into") == (template != "{}")


@pytest.mark.parametrize("more", [{}, {"init_logit_bias": -4.0, "force_custom_text": True}], ids=["CLIP", "SigLIP"])
def test_open_clip_gets_its_own_transform_and_tokenizer(more):
    model, transform = two_towers.open_clip(**more)
    tokens = pytest.importorskip("open_clip").tokenize(PROMPTS, 12)
    result = run(model, PICTURE, prompts=PROMPTS, target=1, **QUICK | {"methods": ["gradient", "grad_cam"]})
    assert gap(result.input, transform(PICTURE)) < 1e-6
    logits = model.get_logits(result.input[None], tokens)[0][0].detach()
    wanted = logits.sigmoid() if more else logits.softmax(0)
    assert probabilities(result) == pytest.approx(dict(zip(PROMPTS, wanted.tolist(), strict=True)), rel=1e-3)
    slope = gradient_of(lambda z: model.get_logits(z[None], tokens)[0][0, 1], result.input)
    assert gap(result.attributions["gradient"], slope) < 1e-3
    assert result.settings.layer.startswith("visual.")
    with pytest.raises(InputError, match="more than the 12 tokens"):
        run(model, PICTURE, prompts=["cat " * 10, "dog " * 11], **QUICK)


@KINDS
def test_the_text_tower_runs_once_and_every_method_works_on_the_image_tower(kind):
    given, calls = pipeline(kind), []
    given.model.text_model.register_forward_hook(lambda *_: calls.append(None))
    methods = ["grad_cam", "attention_rollout", "gradient_attention", "libra_grad", "integrated_gradients"]
    check = sanity_check(given, X, prompts=PROMPTS, methods=methods, n_samples=2, ig_steps=2, device=DEVICE)
    assert len(calls) == 1
    assert list(check.result.attributions) == methods
    assert check.result.settings.layer.startswith("vision_model.")
    assert {stage.split()[-1][:3] for stage in check.to_frame().stage} == {"vis", "lay", "swa"}


@KINDS
def test_the_attention_methods_follow_their_formulas(kind):
    """SigLIP has no class token: the query of its pooling head takes that place."""
    model, seen = two_towers.hugging_face(kind, attn_implementation="eager"), []
    methods = ["attention_rollout", "gradient_attention"]
    ours = run(model, X, prompts=text_inputs(kind)["input_ids"], target=0, **QUICK | {"methods": methods})
    for layer in model.vision_model.encoder.layers:
        layer.self_attn.register_forward_hook(lambda _, __, output: seen.append(output[1]))
    if kind == "Siglip":
        pool = model.vision_model.head.attention
        pool.register_forward_pre_hook(lambda _, a, k: (a, k | {"average_attn_weights": False}), with_kwargs=True)
        pool.register_forward_hook(lambda _, __, output: seen.append(output[1]._base))
    slopes = torch.autograd.grad(own_logits(model, kind, X)[0], seen)
    relevances = [(weights * slope).relu() for weights, slope in zip(seen, slopes, strict=True)]
    for name, blocks, scale in zip(methods, (seen, relevances), (0.5, 1), strict=True):
        first, second, *pooling = (block.detach().reshape(2, *block.shape[-2:]).mean(0) for block in blocks)
        flow = scale**2 * (second + torch.eye(len(first))) @ (first + torch.eye(len(first)))
        row = pooling[0] @ flow if pooling else flow[0, 1:]
        assert gap(ours.attributions[name], F.interpolate(row.view(1, 1, 4, 4), 32, mode="bilinear")[0]) < 1e-3


@KINDS
def test_a_wrapper_that_runs_both_towers_gives_the_same(kind):
    model, tokens = two_towers.hugging_face(kind), text_inputs(kind)["input_ids"]
    wrapper = Wired(lambda net, x: net(pixel_values=x, input_ids=tokens.to(x.device)).logits_per_image, model)
    settings = QUICK | {"methods": ["attention_rollout"]}
    wrapped, plain = run(wrapper, X, **settings), run(model, X, prompts=tokens, **settings)
    assert probabilities(wrapped) == pytest.approx(probabilities(plain), rel=1e-3)
    assert gap(wrapped.attributions["attention_rollout"], plain.attributions["attention_rollout"]) < 1e-4


@KINDS
def test_a_lone_prompt_is_explained_as_among_others(kind):
    settings = QUICK | {"metrics": ["removal"], "removal_samples": 2}
    lone, among = (
        run(pipeline(kind), X, prompts="cow", **settings),
        run(pipeline(kind), X, prompts=PROMPTS, target=2, **settings),
    )
    logit = own_logits(two_towers.hugging_face(kind), kind, X)[2].detach()
    assert probabilities(lone) == pytest.approx(
        {"cow": float(logit.sigmoid() if kind == "Siglip" else logit)}, rel=1e-3
    )
    assert has_note(lone, "no probability") == (lone.settings.output == "value") == (kind == "CLIP")
    assert gap(lone.attributions["gradient"], among.attributions["gradient"]) < 1e-4
    assert lone.scores["gradient"].removal_gain == pytest.approx(among.scores["gradient"].removal_gain, abs=1e-4)


class Tinted(torch.nn.Module):
    """Its logit is `bias`, plus about the picture's mean brightness."""

    def __init__(self, bias):
        super().__init__()
        self.logit_scale, self.logit_bias = (
            torch.nn.Parameter(torch.tensor(3.0)),
            torch.nn.Parameter(torch.tensor(bias)),
        )

    def encode_image(self, x):
        return F.pad(x.mean((1, 2, 3))[:, None] / 20, (0, 1), value=1)

    def encode_text(self, tokens):
        return tokens.float()


@pytest.mark.parametrize("bias", [-25.0, -1.0, 0.0, 25.0])
def test_whether_the_removal_test_is_blind_does_not_depend_on_the_offset(bias):
    def is_blind(x):
        result = run(Tinted(bias), x, prompts=[[1, 0]], **QUICK | {"metrics": ["removal"], "removal_samples": 1})
        return bool(result.record.facts["removal_blind"])

    bright, spotted = torch.ones(3, 16, 16), torch.zeros(3, 16, 16)
    bright[:, 0, 0], bright[:, 1], spotted[:, :10, :10], spotted[:, -1, -1] = 0, 1.2, 1, -1
    assert (is_blind(bright), is_blind(spotted)) == (True, False)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "Pass prompts"),
        ({"prompts": []}, "list of texts"),
        ({"prompts": ["a cat", " "]}, "none of them blank"),
        ({"prompts": torch.rand(2, 4)}, "integer tensor"),
        ({"prompts": ["cow", "cow"]}, "more than once"),
        ({"prompts": ["a " * 6, "a " * 7]}, "'a a a a a a a ' has more than the 8 tokens"),
        ({"prompts": [[0, 99]]}, "has the token 99"),
        ({"prompts": [[0] * 9]}, "text tower fails"),
        ({"prompts": PROMPTS, "labels": ["cat"]}, "labels has 1 names"),
        ({"prompts": PROMPTS, "output": "multi_label"}, "Leave output out"),
    ],
)
def test_wrong_prompts_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        run(pipeline(), X, **settings, **QUICK)


def test_a_long_prompt_is_quoted_as_cut():
    with pytest.raises(InputError, match=r"'cat cat [cat ]*… has more"):
        run(pipeline(), X, prompts="cat " * 99)


def test_siglip_refuses_tokens_that_are_padded_only_to_the_longest():
    tokens = two_towers.tokenizer("Siglip")(PROMPTS, padding=True, return_tensors="pt").input_ids
    with pytest.raises(InputError, match=r"has 7 tokens.*padding='max_length', max_length=8"):
        run(two_towers.hugging_face("Siglip"), X, prompts=tokens, **QUICK)
    with pytest.raises(InputError, match="reads the last of 12"):
        run(two_towers.open_clip(init_logit_bias=-4.0, force_custom_text=True)[0], X, prompts=tokens, **QUICK)


def test_naflex_is_refused_by_name():
    with pytest.raises(InputError, match=r"NaFlex.*fixed size"):
        run(two_towers.hugging_face("Siglip2"), PICTURE, prompts=PROMPTS)


def test_texts_need_a_text_tower_and_its_tokenizer(folder, tmp_path):
    with pytest.raises(InputError, match="prompts is for a CLIP"):
        run(cnn(), prompts=PROMPTS)
    shutil.copytree(folder / "CLIP", tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    for model in (two_towers.hugging_face(), f"hf:{tmp_path / 'bare'}"):
        with pytest.raises(InputError, match=r"tokenizer could not be loaded.*tensor of tokens"):
            run(model, X, prompts=PROMPTS)


def test_an_evaluator_takes_other_prompts_and_sees_the_text_tower_change(tmp_path):
    given = pipeline()
    evaluator = Evaluator(given, prompts=PROMPTS, labels=["cat", "dog", "cattle"], **QUICK)
    others = ["cow", "red", "a cat"]
    wanted = own_logits(given.model, "CLIP", X, others).softmax(0).tolist()
    result = evaluator.evaluate(X, prompts=others)
    assert probabilities(result) == pytest.approx(dict(zip(["cattle", "red", "cat"], wanted, strict=True)), rel=1e-3)
    assert Result.open(result.save(tmp_path / "result.json")).settings.prompts == tuple(others)
    assert evaluator.evaluate(X, prompts="red").settings.output == "value"
    assert (probabilities(again := evaluator.evaluate(X / 4)).keys(), again.record.cautions) == (
        {"cat", "dog", "cattle"},
        (),
    )
    given.model.text_projection.weight.data += 1
    assert has_note(evaluator.evaluate(X), "weights have changed")


def test_a_prompt_that_is_typed_becomes_the_explained_class():
    explorer = MetricExplorer(pipeline(), X, prompts="a cat", **QUICK)
    try:
        assert explorer.wait().settings.output == "value"
        say(explorer, "prompt", text=" red ")
        result, wanted = explorer.wait(), run(pipeline(), X, prompts=["a cat", "red"], target="red", **QUICK)
        assert (explorer.prompts, explorer.target, result.settings.output) == (("a cat", "red"), 1, "auto")
        assert probabilities(result) == pytest.approx(probabilities(wanted))
        assert gap(result.attributions["gradient"], wanted.attributions["gradient"]) < 1e-5
        assert "prompts=('a cat', 'red')" in exported(explorer, ".py")
        say(explorer, "prompt", text="a " * 9)
        assert "Shorten it" in shown(explorer)["notice"]
        explorer.prompts = ["red", "cow", "a cat"]
        assert explorer.wait().target == explorer.target == 0
    finally:
        explorer.close()


def test_a_study_stores_its_prompts_checks_them_and_reopens(folder, tmp_path):
    models, images = {"clip": f"hf:{folder / 'CLIP'}", "net": cnn(classes=2)}, folder / "images"
    own = {"labels": {"clip": ["dog", "cat"], "net": ["cat", "dog"]}, "preprocess": {"net": "0..1"}}
    settings = QUICK | own | {"out": tmp_path, "targets": "folders"}
    compare(models, images, prompts={"clip": ["a dog", "a cat"]}, limit=2, **settings)
    with pytest.raises(InputError, match="clip has changed prompts"):
        compare(models, images, prompts={"clip": ["a dog", "a red cat"]}, **settings)
    rows = compare(models, images, **settings).to_frame().query("model == 'clip'").set_index("image")
    assert rows.target.to_dict() == {"cat/0.png": 1, "dog/1.png": 0, "dog/2.png": 0}
    overview = StudyExplorer(tmp_path)
    again = overview.explore("clip", "dog/2.png").wait()
    overview.close()
    assert again.settings.prompts == ("a dog", "a cat")
    assert again.scores["gradient"].sparseness == pytest.approx(rows.sparseness["dog/2.png"])


def test_class_folders_are_never_matched_to_prompts_by_their_order(folder, tmp_path):
    with pytest.raises(InputError, match=r"no class called 'cat'.*their names as labels"):
        compare(f"hf:{folder / 'CLIP'}", folder / "images", prompts=["a dog", "a cat"], targets="folders", out=tmp_path)


def test_the_removal_test_finds_the_mark_that_the_prompt_names():
    pytest.importorskip("transformers")
    kind = Captioned(steps=100)
    model, samples = seeded(kind.untrained), kind.samples(8, seed=1)
    kind.train(model)
    for sample in samples[:3]:
        decoy = sample.without.abs().amin(0) == 1
        maps = {"truth": sample.truth, "decoy": decoy}
        methods = [
            Method(lambda m, x, t, own=own: own.to(x).expand(len(x), 1, -1, -1), name=name, kind="relevance")
            for name, own in maps.items()
        ]
        result = run(model, sample.x, **kind.settings, target=sample.target, methods=methods, metrics="removal")
        rivals = [result.scores["decoy"].removal_gain, *result.verdict.controls.values()]
        assert result.scores["truth"].removal_gain > max(rivals)
        assert not result.record.facts["removal_blind"]
    images, targets = [one.x for one in samples], [one.target for one in samples]
    choice = recommend(model, images, targets=targets, **kind.settings, methods="ig", ig_steps=8, device=DEVICE)
    assert choice.method == "integrated_gradients"


@pytest.mark.parametrize("flag", [["a cat, red", "x=1"], ["prompts.txt"], ["a cat, red", "--prompts", "x=1"], ["cow"]])
def test_the_flag_takes_texts_or_a_file(flag, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.txt").write_text("a cat, red\r\n\r\nx=1\r\n", encoding="utf-8-sig")
    common = [
        "--model",
        f"hf:{folder / 'CLIP'}",
        "--methods",
        "gradient",
        "--metrics",
        "sparseness",
        "--prompts",
        *flag,
    ]
    wanted = flag if flag == ["cow"] else ["a cat, red", "x=1"]
    assert main(["explain", str(folder / "images/cat/0.png"), "--out", "one.json", *common]) == 0
    assert json.loads((tmp_path / "one.json").read_bytes())["settings"]["prompts"] == wanted
    assert main(["compare", "--images", str(folder / "images/cat"), "--out", "study", *common]) == 0
    assert [model["prompts"] for model in view_of(Study.open("study")).manifest["models"].values()] == [wanted]
