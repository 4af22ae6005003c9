"""A user's program against release 0.1.0 (commit 197f7fc): every public name, member, trait and command.

Change it only by the changelog's upgrade steps: `test_release.py` holds today's code to the numbers that the release
gave. They were written by `python tests/release_program.py tests/fixtures`, with that commit's package first
on PYTHONPATH.
"""

import contextlib
import io
import json
import math
import sys
import tempfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import ipywidgets
import numpy as np
import pandas as pd
import torch
from captum import attr
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

import xai_widgets
from xai_widgets import (
    InputError,
    Method,
    MetricExplorer,
    Result,
    Study,
    StudyExplorer,
    ToyExplorer,
    compare,
    evaluate,
    examples,
    figure_grid,
    inspect_draws,
    sanity_check,
    sweep,
)
from xai_widgets.cli import main

SPEC = f"{__file__}:network"
SCALED = {"preprocess": "imagenet"}
LABELS = ["ant", "bee", "cow", "dog"]
QUICK = {"n_samples": 5, "ig_steps": 4}
SCORES = (
    "infidelity scaled_infidelity explained sensitivity sensitivity_abs infidelity_interval explained_interval "
    "infidelity_draws sensitivity_draws unavailable"
)
SETTINGS = (
    "target noise_std radius n_samples sensitivity_samples perturbation square_size baseline ig_steps estimator "
    "seed labels layer"
)
TRAITS = "noise_std radius n_samples perturbation square_size target seed methods layer"
DISPLAY = {"width": 4.0, "mode": "absolute", "overlay": 0.5, "clip": 95, "zoom": (0.25, 0.25, 0.5)}


def noise(seed, *shape):
    """From numpy's frozen generator, so that the numbers outlive a change to torch's."""
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def network(seed=0):
    with torch.random.fork_rng():
        features = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 6, 3, 2, 1), nn.ReLU())
        model = nn.Sequential(
            OrderedDict(features=features, pool=nn.AdaptiveAvgPool2d(2), flatten=nn.Flatten(), head=nn.Linear(24, 4))
        )
    for index, weight in enumerate(model.parameters()):
        weight.data = 0.2 * noise(100 * seed + index, *weight.shape)
    return model.eval()


def other_network():
    return network(1)


def picture(seed=0):
    coarse = np.random.RandomState(seed).randint(0, 256, (5, 5, 3)).astype(np.uint8)
    return Image.fromarray(coarse).resize((20, 16), Image.Resampling.BILINEAR)


def preprocess(image):
    return torch.from_numpy(np.array(image.resize((12, 12)))).permute(2, 0, 1) / 127.5 - 1


def own(model, inputs, targets):
    inputs.requires_grad_()
    return torch.autograd.grad(model(inputs).gather(1, targets[:, None]).sum(), inputs)[0].tanh()


def broken(model, inputs, targets):
    raise RuntimeError("no map")


def photos(folder):
    for index in range(6):
        path = folder / "photos" / LABELS[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(index).save(path)
    return folder / "photos"


def plain(value):
    """As JSON. An array becomes its shape, its norm and its distances from three fixed arrays of that norm."""
    if isinstance(value, torch.Tensor | np.ndarray):
        array = np.asarray(value, float)
        norm, others = np.linalg.norm(array), noise(9, 3, array.size).double().numpy()
        distances = np.linalg.norm(others * norm / math.sqrt(array.size) - array.ravel(), axis=1)
        return plain({"shape": array.shape, "norm": norm, "distances": list(distances)})
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("list"))
    if isinstance(value, Figure):
        return "a figure"
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if pd.isna(value):
        return None
    value = value.item() if isinstance(value, np.generic) else value
    return float(f"{value:.7g}") if isinstance(value, float) else value


def members(thing, names):
    return {name: getattr(thing, name) for name in names.split()}


def numbers(result):
    scores = {name: members(score, SCORES) for name, score in result.scores.items()}
    return {
        **members(result, "input target attributions ceiling estimator finished"),
        "methods": list(result.scores),
        "scores": {name: score | {"unavailable": bool(score["unavailable"])} for name, score in scores.items()},
        "controls": {name: members(score, "infidelity explained") for name, score in result.controls.items()},
        "best": result.verdicts["infidelity"].best,
    }


def table(frame):
    """Sentences and paths may change, and so only their presence counts."""
    frame = frame.drop(columns="notes", errors="ignore")
    return frame.assign(**{name: frame[name].notna() for name in ("error", "path", "unavailable") if name in frame})


def rows(study):
    return table(study.to_frame().sort_values(["model", "image", "method"]))


def refused(call):
    try:
        call()
    except InputError as error:
        return isinstance(error, ValueError)
    return False


def results(folder, **extra):
    result = evaluate(network(), picture(), **SCALED, **extra)
    yield "defaults", numbers(result)
    yield "settings", [members(result.settings, SETTINGS), {name: result.settings[name] for name in SETTINGS.split()}]
    yield "repeated", numbers(evaluate(network(), picture(), **result.settings))
    yield "predictions", [members(prediction, "index label probability") for prediction in result.predictions]
    yield "draws", [result.draws("infidelity"), result.draws("sensitivity")]
    yield "frame", table(result.to_frame())
    yield "text", [result.verdict.text in str(result), any("preprocess" in note for note in result.notes)]
    yield "refusal", refused(lambda: evaluate(network(), picture(), noise_std=-1))
    x = noise(1, 3, 12, 12)
    cases = {
        "sampling": {"estimator": "sampling", "seed": 3, "noise_std": 0.1, "radius": 0.05, "sensitivity_samples": 2},
        "square": {"perturbation": "square", "square_size": 0.5, "baseline": "blur", "target": 2},
        "black": {"baseline": "black", "preprocess": preprocess, "labels": LABELS, "target": "bee"},
        "tensor baseline": {"baseline": noise(2, 3, 16, 20), "labels": dict(enumerate(LABELS)), "batch_size": 3},
        "layer": {"layer": "features.1", "device": "cpu", "methods": "gradcam", "sensitivity_samples": 0},
        "names": {"methods": ["GBP", "ig", "gradient", "guided_grad_cam", "smoothgrad", "smooth_grad_cam"]},
    }
    for name, settings in cases.items():
        yield name, numbers(evaluate(network(), picture(), progress=False, **QUICK, **SCALED | settings, **extra))
    model = network()
    yield "tensor", numbers(evaluate(model, x, layer=model.features[1], methods=["gpb", "grad_cam"], **QUICK, **extra))
    yield "function", numbers(evaluate(lambda batch: model(batch).softmax(1), x, methods="ig", **QUICK, **extra))


def methods(folder, **extra):
    chosen = [
        Method(own, name="mine", kind="gradient"),
        Method(lambda model, inputs, targets: inputs.sum(1, keepdim=True), name="echo", kind="relevance"),
        Method(broken),
        Method.from_captum(attr.Occlusion, sliding_window_shapes=(3, 4, 4), strides=(3, 4, 4)),
        Method.from_captum(attr.LayerGradCam, layer="features", name="cam"),
        Method.from_captum(attr.Saliency, name="slope", kind="relevance"),
        *map(Method.from_captum, (attr.IntegratedGradients, attr.DeepLift, attr.GuidedBackprop, attr.InputXGradient)),
    ]
    yield "members", [members(method, "name kind") for method in chosen]
    listed = [*chosen, "smooth_mine"]
    yield (
        "scores",
        numbers(evaluate(network(), picture(), methods=listed, sensitivity_samples=1, **QUICK, **SCALED, **extra)),
    )


def saved(**extra):
    return evaluate(network(), picture(), labels=LABELS, **QUICK, **SCALED, **extra)


def files(folder, **extra):
    result = saved(**extra)
    yield "figures", [result.figure(**DISPLAY), figure_grid([result, result], **DISPLAY).get_figwidth()]
    for suffix in ("png", "svg", "pdf", "html", "md", "tex", "csv", "npz", "json"):
        yield suffix, result.save(folder / f"a.{suffix}", **DISPLAY).stat().st_size > 100
    yield "table", table(pd.read_csv(folder / "a.csv"))
    with np.load(folder / "a.npz") as arrays:
        yield "arrays", {name: arrays[name] for name in arrays if name != "_format_version"}
    stored = Result.open(folder / "a.json")
    yield "opened", numbers(stored)
    yield "again", numbers(evaluate(network(), stored.input, **stored.settings))


def explorer(folder, **extra):
    widget, seen = MetricExplorer(network(), picture(), labels=LABELS, **QUICK, **SCALED, **extra), []
    yield "first", [numbers(widget.wait(timeout=120)), members(widget, TRAITS)]
    widget.observe(lambda change: seen.append(change["new"]), "radius")
    slider = ipywidgets.FloatSlider(0.1)
    ipywidgets.link((slider, "value"), (widget, "noise_std"))
    widget.radius, widget.n_samples, widget.seed, widget.target = 0.05, 6, 2, "cow"
    yield "moved", [numbers(widget.wait()), members(widget, TRAITS), seen]
    widget.perturbation, widget.square_size = "square", 0.5
    widget.methods, widget.layer = ["gradient", "grad_cam"], "features.1"
    yield "saved", numbers(Result.open(widget.save(folder / "a.json", mode="positive")))
    yield "refusal", refused(lambda: setattr(widget, "radius", -1))
    widget.close()
    yield "closed", numbers(widget.result)


def toy(folder, **extra):
    widget = ToyExplorer(method="gradient")
    yield "model", [widget.input, widget.target, widget.model(widget.input.reshape(1, 1, 3, 3)).detach()]
    widget.noise = [[0.1, -0.2, 0.0], [0.3, 0.0, -0.1], [0.0, 0.2, 0.4]]
    for method in ("gradient", "integrated_gradients"):
        widget.method = method
        yield method, members(widget, "method noise infidelity sensitivity")
    widget.close()


def analyses(folder, **extra):
    found = {
        each.__name__: each(network(), picture(), **QUICK, **SCALED, **extra)
        for each in (inspect_draws, sweep, sanity_check)
    }
    for name, analysis in found.items():
        yield name, [analysis.to_frame(), analysis.figure(), isinstance(analysis.text, str), analysis.result.target]
    yield "worst", [found["inspect_draws"].worst, found["inspect_draws"].perturbed(1)]
    yield "flagged", found["sanity_check"].flagged


def studies(folder, **extra):
    models, images, out = {"a": network(), "b": other_network}, photos(folder), folder / "study"
    settings = {"labels": LABELS, "layer": {"b": "features.1"}, "progress": False, **QUICK, **SCALED, **extra}
    yield "sample", rows(compare(models, images, out=out, targets="folders", limit=2, **settings)).image.tolist()
    for shard in ("0/2", "1/2"):
        compare(models, images, out=out, targets="folders", shard=shard, retry_errors=True, engine="local", **settings)
    yield "refusal", refused(lambda: compare(models, images, out=out, targets="folders", radius=0.5, **settings))
    study = Study.open(out)
    yield "rows", rows(study)
    yield "parquet", table(pd.read_parquet(out / "rows").sort_values(["model", "image", "method"]))[["explained"]]
    summary = study.summary()
    yield "summary", members(summary, "table win_rates by_prediction agreement")
    yield (
        "verdict",
        [summary.verdicts["infidelity"].best, bool(summary.verdict.text), bool(summary.status), study.figure()],
    )
    for suffix in ("html", "png", "svg", "pdf", "csv", "tex", "md"):
        yield suffix, study.save(folder / f"a.{suffix}").stat().st_size > 100
    widget = StudyExplorer(study, models=models, images=images, labels=LABELS)
    yield "explored", numbers(widget.explore("a", "ant/0.png").wait())
    widget.close()
    dataset = torch.utils.data.TensorDataset(noise(3, 2, 3, 12, 12), torch.tensor([1, 3]))
    (folder / "classes.csv").write_text("file,class\n0.png,cow\n2.png,dog\n4.png,ant\n")
    forms = {
        "dataset": (dataset, "dataset"),
        "list": ([picture(0), b"not a picture"], [2, 1]),
        "mapping": ({"one": picture(1)}, {"one": "cow"}),
        "glob": (str(images / "ant" / "*.png"), folder / "classes.csv"),
    }
    settings |= {"layer": None, "methods": [Method(own)], "preprocess": preprocess}
    for name, (given, targets) in forms.items():
        where = {"out": folder / name, "address": None, "workers": None}
        yield f"from a {name}", rows(compare({"a": SPEC}, given, targets=targets, **where, **settings))


def commands(folder, **extra):
    def run(line, *more):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            try:
                return main([*line.split(), *map(str, more)])
            except SystemExit as stop:
                return stop.code

    images, out = photos(folder), folder / "study"
    flags = [
        *(f"--{name}={value}" for name, value in extra.items()),
        *("--methods", "ig,gradcam", f"{__file__}:own", "--preprocess", f"{__file__}:preprocess"),
        *("--labels", ",".join(LABELS), "--layer", "features.1", "--noise-std", 0.1, "--radius", 0.05),
        *("--n-samples", 5, "--sensitivity-samples", 2, "--perturbation", "square", "--square-size", 0.5),
        *("--baseline", "blur", "--ig-steps", 4, "--estimator", "sampling", "--seed", 1),
        *("--device", "cpu", "--batch-size", 8),
    ]
    explain = [images / "ant/0.png", "--model", SPEC, "--out", folder / "a.json", "--out", folder / "a.svg", *flags]
    yield "explain", run("explain --target cow --mode positive --overlay 0.5 --clip 95 --width 4", *explain)
    yield "explained", numbers(Result.open(folder / "a.json"))
    yield "bad input", run("explain --target emu", *explain)
    study = ["--model", f"a={SPEC}", "--images", images, "--out", out, *flags]
    yield "dry run", [run("compare --dry-run", *study), out.exists()]
    yield "compare", run("compare --targets folders --limit 3 --shard 1/1 --retry-errors", *study)
    yield "compared", rows(Study.open(out))
    yield "report", run("report --width 5", out, "--out", folder / "report.csv")
    yield "reported", pd.read_csv(folder / "report.csv").drop(columns="status")
    # test_ray.py and test_cli.py start the servers; here the parser must still know these.
    yield "parsed", [run("compare --ray address --workers 2 --help"), run("demo --help"), run("--version")]


def samples(folder, **extra):
    names = "InputError Method MetricExplorer Result Study StudyExplorer ToyExplorer compare evaluate examples"
    yield (
        "names",
        {name: name in xai_widgets.__all__ for name in f"{names} figure_grid inspect_draws sanity_check sweep".split()},
    )
    yield "photos", {name: examples.photo(name=name).size for name in ("cat", "coffee", "astronaut", "rocket")}
    yield "defaults", [examples.photo().size, np.asarray(examples.digit()), callable(examples.resnet18)]
    # Training amplifies rounding, so only the prediction is held.
    result = evaluate(examples.digits_net(), examples.digit(index=3), **QUICK, **extra)
    yield "digit", [result.input, members(result.predictions[0], "index label")]


PARTS = (results, methods, files, explorer, toy, analyses, studies, commands, samples)


def outcome(part, folder, **extra):
    return {name: plain(value) for name, value in part(folder, **extra)}


if __name__ == "__main__":
    fixtures, lines = Path(sys.argv[1]), []
    for part in PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            found = outcome(part, Path(scratch))
        body = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
        lines.append(f'"{part.__name__}": {{\n{body}\n}}')
    (fixtures / "release-0.1.0.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    saved().save(fixtures / "maps-v1.npz")
