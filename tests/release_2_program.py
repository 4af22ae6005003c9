"""A user's program against the second release (commit 9838198): each name that its docs added to the first one's.

Change it only by the changelog's upgrade steps, in `upgrade`: `test_release_2.py` holds today's code to the numbers
that the release gave. They were written by `python tests/release_2_program.py tests/fixtures`, with that commit first
on PYTHONPATH.
"""

import contextlib
import copy
import io
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytorch_grad_cam
import torch
from captum import attr
from PIL import Image
from torch import nn
from torchvision.datasets import ImageFolder
from torchvision.models import VisionTransformer

import xai_widgets
from tests.release_program import LABELS, members, network, noise, photos, picture, plain, preprocess, refused
from xai_widgets import (
    Box,
    Evaluator,
    Method,
    Metric,
    MetricExplorer,
    Result,
    Study,
    StudyExplorer,
    compare,
    evaluate,
    examples,
    inspect_removal,
)
from xai_widgets.cli import main

IS_THE_RELEASE = __name__ == "__main__"
X = noise(1, 3, 12, 12)
QUICK = {"n_samples": 5, "ig_steps": 4, "curve_steps": 6, "precision": "full", "progress": False}
PAPER_METRICS = ["deletion", "insertion", "road", "average_drop"]
BOX = Box(left=2, top=3, right=9, bottom=8)


def upgrade(**step):
    return {} if IS_THE_RELEASE else step


def peak(attribution):
    return attribution.abs().max()


def everything(attribution, input, baseline, target, model, mask):
    return (attribution * mask).sum() + model((input - baseline)[None])[0, target]


def at_layer(model, inputs, targets, layer):
    found = []
    with layer.register_forward_hook(lambda *given: found.append(given[2])):
        model(inputs)
    return found[0].mean(1).detach().numpy()


TALLEST = Metric(peak, name="tallest", better="lower")


def cells(result):
    """Each number by each of its ways: as a cell, as an attribute, and in the frame."""
    frame = result.to_frame()
    return {
        "cells": {
            name: {key: [cell.value, getattr(score, key), bool(cell.failure)] for key, cell in score.cells.items()}
            for name, score in result.scores.items()
        },
        "frame": without_sentences(frame),
    }


def without_sentences(frame):
    """Sentences and paths may change, and so only their presence counts."""
    frame = frame.drop(columns="notes", errors="ignore")
    return frame.assign(**{name: frame[name].notna() for name in frame if re.search("(error|path|unavailable)$", name)})


def verdict(one):
    return members(one, "best leader near_tie controls") | {"text": bool(one.text)}


def present(frame, names):
    return {name: name in frame for name in names.split()}


def metrics(folder):
    chosen = ["sparseness", "localisation", *PAPER_METRICS, TALLEST, Metric(everything, name="sum", better="higher")]
    result = evaluate(network(), X, metrics=chosen, mask=BOX, baseline="blur", **QUICK)
    yield "all", cells(result)
    yield "settings", members(result.settings, "curve_steps removal_samples precision output")
    yield "metric", members(TALLEST, "name better")
    yield "not asked for", [result.scores["grad_cam"].explained, result.estimator, result.ceiling, result.precision]
    yield "failure", cells(evaluate(network(), X, metrics=Metric(lambda: 1 / 0, name="bad", better="higher"), **QUICK))
    result = evaluate(network(), X, metrics=["infidelity", "sensitivity"], **QUICK)
    yield "infidelity", [cells(result), verdict(result.verdicts["infidelity"]), result.disagreement]
    for output in ("logits", "multi_label", "probabilities", "value"):
        model = nn.Sequential(network(), nn.Softmax(1)) if output == "probabilities" else network()
        result = evaluate(model, X, output=output, methods="gradient", metrics=["average_drop"], **QUICK)
        yield output, [cells(result), result.attributions, result.predictions[0].probability]


def masks(folder):
    region = np.zeros((16, 20), bool)
    region[3:8, 2:9] = True
    Image.fromarray(region).save(folder / "mask.png"), np.save(folder / "mask.npy", region)
    forms = {
        "box": BOX,
        "boxes": [BOX, Box(12, 0, 20, 4)],
        "array": region,
        "tensor": torch.from_numpy(region),
        "picture": Image.fromarray(region),
        "file": folder / "mask.png",
        "npy": str(folder / "mask.npy"),
    }
    settings = {"methods": "gradient", "metrics": "localisation", **QUICK}
    for name, mask in forms.items():
        yield name, cells(evaluate(network(), picture(), mask=mask, preprocess=preprocess, **settings))
    yield "assumed", cells(evaluate(network(), picture(), mask=BOX, **settings, **upgrade(preprocess="imagenet")))
    yield "members", members(BOX, "left top right bottom")


def vit():
    with torch.random.fork_rng():
        model = VisionTransformer(12, 4, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=8, num_classes=4)
    for index, weight in enumerate(model.parameters()):
        weight.data = 0.5 * noise(index, *weight.shape)
    return model.eval()


def methods(folder):
    np.save(folder / "map.npy", noise(4, 6, 6).numpy())
    own = [
        Method(at_layer, name="layered", kind="relevance", latex=r"$\ell$", cite="mine2025"),
        Method.from_grad_cam(pytorch_grad_cam.XGradCAM, name="xgrad"),
        Method.from_grad_cam(pytorch_grad_cam.GradCAM, name="steady", aug_smooth=True, eigen_smooth=False),
        Method.from_maps(noise(5, 4, 4).numpy()[..., None], name="channels last"),
        Method.from_maps(noise(3, 1, 4, 4), name="theirs", kind="relevance"),
        Method.from_maps(folder / "map.npy"),
    ]
    yield "members", [members(method, "name kind latex cite") for method in own]
    names = ["input_x_gradient", "gradcam++", "layer_cam", "hires_cam", "occlusion", "rise", "smooth_layer_cam"]
    for name, model, chosen in (("cnn", network(), [*names, *own]), ("vit", vit(), ["attention_rollout"])):
        result = evaluate(model, X, methods=chosen, metrics="sparseness", **QUICK)
        yield name, [result.attributions, cells(result)]


def captum(folder):
    quadrants = {"feature_mask": torch.arange(4).view(1, 1, 2, 2).repeat_interleave(6, 2).repeat_interleave(6, 3)}
    fixed = [
        *map(Method.from_captum, (attr.Deconvolution, attr.DeepLiftShap)),
        Method.from_captum(attr.GuidedGradCam, layer="features"),
        *(Method.from_captum(cls, **quadrants) for cls in (attr.FeatureAblation, attr.ShapleyValues)),
    ]
    drawn = [Method.from_captum(cls, **quadrants) for cls in (attr.Lime, attr.KernelShap, attr.ShapleyValueSampling)]
    drawn.append(Method.from_captum(attr.GradientShap))
    yield "members", [members(method, "name kind") for method in (*fixed, *drawn, Method.from_captum(attr.LRP))]
    maps = evaluate(network(), X, methods=[*fixed, *drawn], metrics="sparseness", **QUICK).attributions
    yield "maps", {method.name: maps[method.name] for method in fixed}
    yield "random maps", {method.name: tuple(maps[method.name].shape) for method in drawn}


def evaluator(folder):
    model = network()
    loop = Evaluator(model, methods=["gradient", "grad_cam"], metrics=["infidelity"], **QUICK)
    yield "first", cells(loop.evaluate(X, target=2))
    model.load_state_dict(network(1).state_dict())
    yield "outdated", cells(loop.evaluate(X, target=2))
    loop.refresh()
    yield "refreshed", cells(loop.evaluate(X, target=2, noise_std=0.1))
    yield "copied", cells(copy.deepcopy(loop).evaluate(X))
    yield "refusal", refused(lambda: loop.evaluate(X, device="meta"))


def removal(folder):
    """The gains are estimates whose draws have changed since, so they go with their intervals, under "gain"."""
    for baseline in ("zero", "blur"):
        settings = {"baseline": baseline, "removal_samples": 100, **upgrade(fill=baseline), **QUICK}
        result = evaluate(network(), X + 1, methods=["ig", "gradient"], metrics="removal", **settings)
        gains = {name: [one.removal_gain, *one.removal_gain_interval] for name, one in result.scores.items()}
        yield baseline, {"gain": gains, "draws": result.scores["gradient"].removal_gain_draws}
        if baseline == "zero":  # a blur hides too little of this input for a verdict
            found = result.verdicts["removal"]
            yield "verdict", [members(found, "best leader near_tie"), sorted(found.controls)]
    columns = "removal_gain removal_gain_low removal_gain_high removal_gain_draws removal_best removal_samples"
    yield "columns", present(pd.read_csv(result.save(folder / "a.csv")), columns)
    seen = inspect_removal(network(), X, methods="ig", **upgrade(fill="zero"), ig_steps=4)
    curves = seen.to_frame().query("method == 'integrated_gradients'")
    yield "curves", [curves, seen.top("integrated_gradients", 0.3), seen.figure(share=0.2), bool(seen.text)]
    yield "its result", list(seen.result.verdicts)


def files(folder):
    settings = {"metrics": ["infidelity", "localisation", TALLEST], "mask": BOX, **QUICK}
    result = evaluate(network(), X, **settings)
    yield "table", without_sentences(pd.read_csv(result.save(folder / "a.csv")))
    stored = Result.open(result.save(folder / "a.json"))
    yield "opened", cells(stored)
    yield "again", cells(evaluate(network(), stored.input, **{**stored.settings, "metrics": settings["metrics"]}))
    document = json.loads((folder / "a.json").read_text())
    keys = "format versions model image device own_preprocess settings target predictions verdicts notes finished"
    yield "keys", present(document, f"{keys} methods metrics scores control_scores facts cautions arrays")
    cell = document["scores"]["grad_cam"]["cells"]["explained"]
    yield "cell", {key: cell[key] for key in ("value", "interval", "draws", "wanted", "failure")}
    yield "arrays", present(document["arrays"], "input baseline picture mask attributions")


def explorer(folder):
    widget = MetricExplorer(network(), X, mask=BOX, metrics=["localisation"], ig_steps=4, precision="full")
    yield "first", cells(widget.wait())
    widget.baseline, widget.metrics, widget.removal_samples = "blur", ["sparseness", TALLEST], 3
    yield "moved", [cells(widget.wait()), members(widget, "baseline removal_samples")]
    widget.close()


def inputs_of_a_study(folder):
    """A table of six pictures with a column of its own, their masks, and a saved map of each."""
    images, lines = photos(folder), ["picture,diagnosis,wanted,hôpital"]
    for index in range(6):
        name = f"{LABELS[index % 2]}/{index}"
        lines.append(f"photos/{name}.png,{LABELS[index % 4]},{LABELS[index % 3]},{'north' if index < 3 else 'south'}")
        for kind in ("masks", "maps"):
            (folder / kind / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.arange(20)[None].repeat(16, 0) < 4 + 2 * index).save(folder / f"masks/photos/{name}.png")
        np.save(folder / f"maps/photos/{name}.npy", noise(index, 4, 4).numpy())
    (folder / "labels.csv").write_text("\n".join(lines), encoding="mac_roman")
    return images


def rows(frame):
    return without_sentences(frame.sort_values(["model", "image", "method"]).drop(columns="metrics"))


def studies(folder):
    inputs_of_a_study(folder)
    models, out, mine = {"a": network(), "b": network(1)}, folder / "study", Method.from_maps(folder / "maps", "mine")
    table = {"file_column": "picture", "truth_column": "diagnosis", "target_column": "wanted", "encoding": "mac_roman"}
    given = {"labels": LABELS, "preprocess": preprocess, "masks": folder / "masks", **table, **QUICK}
    chosen = {"methods": ["gradient", "grad_cam", mine], "metrics": ["infidelity", "localisation", "deletion", TALLEST]}
    study = compare(models, folder / "labels.csv", out=out, **given, **chosen)
    yield "rows", rows(study.to_frame())
    summary = study.summary()
    yield "summary", members(summary, "table win_rates controls by_prediction agreement duplicates disagreement")
    yield "by", [summary.by("hôpital"), verdict(summary.verdicts["infidelity"]), bool(summary.status)]
    yield "paired", [study.paired(mine, metrics="deletion"), study.paired("gradient", "grad_cam", models="b")]
    options = {"models": "a", "methods": ["grad_cam", mine], "titles": {"mine": "Mine"}}
    words = {"caption": "Ours", "details": False, "label": "tab:x", "cite": {"grad_cam": "s17"}, "width": "column"}
    text = study.save(folder / "t.tex", style="paper", metrics="deletion", decimals=2, **options, **words).read_text()
    yield "paper", [[line for line in text.splitlines() if re.search(r"\\pm|caption|label", line)]]
    yield "bibliography", "xai:petsiuk2018" in (folder / "t.bib").read_text()
    look = {"row_labels": ["x", "y"], "width": "page", "cmap": "jet", "colour_bars": "each", "underlay": "grey"}
    figure = study.grid(["0", "1.png"], mode="signed", overlay=0.5, clip=95, zoom=(0, 0, 1), **options, **look)
    yield "grid", [figure.get_figwidth(), [text.get_text() for text in figure.texts[:4]]]
    found = study.select(sort="mass_in_mask", descending=True, method="gradient", mask_area=[">=0.3", "<0.7"], limit=3)
    yield "selection", [found.to_frame().image.tolist(), len(study.select(correct=False, target="bee").to_frame())]
    yield "as a table", pd.read_csv(found.save(folder / "s.csv"))[["image", "mass_in_mask"]]
    yield "as a page", found.save(folder / "s.html").read_text().count("data:image/")
    widget = StudyExplorer(Study.open(out, models=models, preprocess=preprocess, **chosen))
    yield "explored", [cells(widget.explore("a", "photos/ant/0.png").wait()), len(widget.selection.to_frame())]
    widget.close()
    again = compare(models, folder / "labels.csv", out=out, recompute=["tallest"], overwrite=True, **given, **chosen)
    yield "recomputed", again.to_frame().tallest.tolist()
    study.drop(methods="mine", metrics="deletion", models="b")
    yield "dropped", [study.to_frame()[["model", "method"]].drop_duplicates(), "deletion" in study.to_frame()]
    torch.save(network(1).state_dict(), folder / "best.pt")
    np.savez(folder / "maps.npz", x=noise(6, 4, 4).numpy())
    forms = {
        "image folder": (ImageFolder(folder / "photos", preprocess), {"truth": "dataset", "labels": LABELS}),
        "series": (pd.Series({"x": picture()}), {"masks": {"x": BOX}, "preprocess": preprocess}),
    }
    for name, (images, more) in forms.items():
        settings = {"methods": ["gradient", Method.from_maps(folder / "maps.npz")], "metrics": "sparseness", **QUICK}
        study = compare({"a": f"{__file__}:network@{folder}/best.pt"}, images, out=folder / name, **settings, **more)
        yield name, rows(study.to_frame())
    settings = {"methods": "ig", "metrics": "removal", "removal_samples": 2, **upgrade(fill="zero"), **QUICK}
    study = compare({"a": network()}, {"x": X}, out=folder / "removal", truth=[1], mask=BOX, **settings)
    yield "removal's rows", present(study.to_frame(), "removal_gain removal_controls removal_best removal_error truth")
    yield "removal's table", present(study.summary().table, "removal_mean_rank removal_beats_controls removal_best")


def commands(folder):
    def run(line):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return main([part.format(folder=folder, here=__file__) for part in line.split()])

    inputs_of_a_study(folder)
    model = "--model a={here}:network --preprocess {here}:preprocess"
    flags = "--methods gradient,layer_cam --metrics localisation insertion {here}:TALLEST --curve-steps 6"
    flags += " --removal-samples 2 --precision full --output logits --labels ant,bee,cow,dog"
    explain = "explain {folder}/photos/ant/0.png --mask {folder}/masks/photos/ant/0.png --out {folder}/a.json"
    yield "explain", [run(f"{explain} {model.replace('a=', '')} {flags}"), cells(Result.open(folder / "a.json"))]
    table = "--file-column picture --truth-column diagnosis --target-column wanted --encoding mac_roman"
    study = (
        f"compare {model} {flags} {table} --images {{folder}}/labels.csv" + " --masks {folder}/masks --out {folder}/s"
    )
    yield "compare", [run(study), run(f"{study} --recompute insertion --overwrite")]
    yield "compared", rows(Study.open(folder / "s").to_frame())
    yield "report", [run("report {folder}/s --style paper --out {folder}/t.tex"), (folder / "t.bib").exists()]
    select = "select {folder}/s --sort insertion --descending --where method=gradient mask_area<0.6 --limit 2"
    yield "select", run(f"{select} {model} --out {{folder}}/s.csv --out {{folder}}/s.html")
    yield "selected", pd.read_csv(folder / "s.csv")[["image", "insertion"]]
    yield "drop", [run("drop {folder}/s --methods layer_cam --metrics tallest"), run("drop {folder}/s --models a")]
    yield "dropped", Study.open(folder / "s").to_frame()["method"].unique().tolist()


def samples(folder):
    yield "names", present(xai_widgets.__all__, "Box Evaluator Metric inspect_removal")
    # Training amplifies rounding, so only the prediction is held.
    result = evaluate(examples.digits_net(), examples.digit(3), methods="gradient", metrics="sparseness", **QUICK)
    yield "digit", [result.input, members(result.predictions[0], "index label")]


PARTS = (metrics, masks, methods, captum, evaluator, removal, files, explorer, studies, commands, samples)


def outcome(part, folder):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning)  # advice may come and go
        return {name: plain(value) for name, value in part(folder)}


if __name__ == "__main__":
    lines = []
    for part in PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            found = outcome(part, Path(scratch))
        body = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
        lines.append(f'"{part.__name__}": {{\n{body}\n}}')
    (Path(sys.argv[1]) / "release-2.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
