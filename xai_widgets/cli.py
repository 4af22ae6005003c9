"""The `xai-widgets` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError, describe, require
from xai_widgets.evaluation import evaluate
from xai_widgets.export import formats
from xai_widgets.export.atomic import checked_destination, save_file
from xai_widgets.export.display import MODES, Display, DisplayKeywords
from xai_widgets.export.figure import checked_width
from xai_widgets.methods.method import Method
from xai_widgets.models.spec import FORMS, import_object
from xai_widgets.settings import NAMES, Settings
from xai_widgets.study.compare import compare, estimate
from xai_widgets.study.entries import PER_MODEL
from xai_widgets.study.plan import Plan, parse_shard
from xai_widgets.study.store import Store
from xai_widgets.study.study import Study

_FLAGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "target": (
        lambda text: int(text) if text.lstrip("-").isdecimal() else text,
        "class index or name (default: the top class)",
    ),
    "noise_std": (float, "σ of the Gaussian perturbation"),
    "radius": (float, "r of max-sensitivity"),
    "n_samples": (int, "draws for each metric"),
    "sensitivity_samples": (int, "draws for sensitivity alone; 0 skips it"),
    "perturbation": (str, "gaussian or square"),
    "square_size": (float, "the square's side, as a share of the shorter image side"),
    "baseline": (str, "zero, black, blur, or a .npy or .pt file"),
    "ig_steps": (int, "path steps of Integrated Gradients"),
    "estimator": (str, "auto or sampling"),
    "precision": (str, "auto or full"),
    "seed": (int, "seed of the draws"),
    "device": (str, "any torch device"),
    "batch_size": (int, "the most images in one model call"),
    "preprocess": (str, "module:name or file.py:name of a transform"),
    "labels": (str, "a file with a class name on each line, a JSON file, or names joined by commas"),
    "layer": (str, "Grad-CAM's layer"),
}


def _add_settings(parser: argparse.ArgumentParser, *, per_model: bool) -> None:
    group = parser.add_argument_group("settings")
    group.add_argument("--methods", nargs="+", action="extend", help="names, or file.py:name of a Method")
    for name, (kind, text) in _FLAGS.items():
        default = getattr(Settings, name)
        repeats = per_model and name in PER_MODEL
        text += "; write MODEL=VALUE for one model" * repeats + (
            f" (default: {default})" if default is not None else ""
        )
        group.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text, action="append" if repeats else "store")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "xai-widgets", description="Score saliency methods by infidelity and max-sensitivity.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("xai-widgets"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    command("demo", "Open the demo notebook. Further options go to JupyterLab.")
    explain = command("explain", "Score one image, and save the result.")
    explain.add_argument("image")
    explain.add_argument("--model", required=True, metavar="SPEC", help=FORMS)
    explain.add_argument(
        "--out", required=True, action="append", metavar="FILE", help=" ".join(formats.SUFFIXES) + "; may be repeated"
    )
    explain.add_argument("--overlay", type=float, help="the maps' opacity, 0 to 1")
    explain.add_argument("--mode", choices=MODES)
    explain.add_argument("--clip", type=float, help="the percentile at which colours saturate")
    _add_settings(explain, per_model=False)
    study = command("compare", "Score many images on several models. The same command resumes.")
    study.add_argument("--model", required=True, action="append", metavar="[NAME=]SPEC", help=FORMS)
    study.add_argument("--images", required=True, metavar="DIR", help="a folder, or a quoted glob")
    study.add_argument("--out", required=True, metavar="DIR")
    study.add_argument("--targets", help="'folders', or a CSV of file and class (default: the top class)")
    study.add_argument("--limit", type=int, metavar="N", help="a seeded sample, which a later run can extend")
    study.add_argument("--shard", metavar="I/N", help="do only this part, for array jobs")
    study.add_argument("--retry-errors", action="store_true")
    study.add_argument("--dry-run", action="store_true", help="print the expected time and disk use")
    study.add_argument("--ray", nargs="?", const="", metavar="ADDRESS", help="use Ray; with no address, a local one")
    study.add_argument("--workers", type=int, help="Ray actors (default: one for each GPU, or else CPU)")
    _add_settings(study, per_model=True)
    report = command("report", "Save a study's summary.")
    report.add_argument("study", metavar="DIR")
    report.add_argument(
        "--out", required=True, action="append", metavar="FILE", help=".html .png .svg .pdf .csv .tex .md"
    )
    for with_figure in (explain, report):
        with_figure.add_argument("--width", type=float, default=7.0, help="of a figure, in inches")
    return parser


def _labels(text: str) -> Any:
    if "," in text and not os.path.exists(text):
        return [name.strip() for name in text.split(",")]
    content = Path(text).read_text(encoding="utf-8-sig")
    return (
        json.loads(content)
        if text.lower().endswith(".json")
        else [line.strip() for line in content.strip().splitlines()]
    )


def _value(name: str, text: Any) -> Any:
    """What a flag's text stands for."""
    try:
        if name == "labels":
            return _labels(text)
        if name == "preprocess":
            return import_object(text)
        if name == "methods":
            found = [import_object(part) if ":" in part else part for item in text for part in item.split(",")]
            return [method if isinstance(method, str | Method) else Method(method) for method in found]
        if name == "baseline" and text.lower().endswith((".npy", ".pt")):
            return (
                torch.from_numpy(np.load(text))
                if text.lower().endswith(".npy")
                else torch.load(text, weights_only=True)
            )
    except InputError:
        raise
    except Exception as error:  # the user's own file may raise anything
        raise InputError(f"--{name} {text} could not be read ({describe(error)}). Check the path.") from error
    return text


def _settings(arguments: argparse.Namespace, models: Sequence[str] = ()) -> dict[str, Any]:
    given = {name: value for name in NAMES if (value := getattr(arguments, name, None)) is not None}
    settings = {name: _value(name, value) for name, value in given.items() if not (models and name in PER_MODEL)}
    for name in given.keys() - settings.keys():
        settings[name] = {}
        for text in sorted(given[name], key=lambda text: "=" in text):  # one model's value overrides the common one
            model, _, value = text.rpartition("=")
            settings[name] |= dict.fromkeys([model] if model else models, _value(name, value))
    return settings


def _explain(arguments: argparse.Namespace) -> None:
    display: Any = {
        name: value for name in DisplayKeywords.__annotations__ if (value := getattr(arguments, name, None)) is not None
    }
    Display.of(display)  # all checked now, so that a slip costs no computing
    checked_width(arguments.width)
    paths = [checked_destination(path, formats.SUFFIXES) for path in arguments.out]
    result = evaluate(arguments.model, arguments.image, progress=True, **_settings(arguments))
    for path in paths:
        result.save(path, width=arguments.width, **display)
    print(result)


def _compare(arguments: argparse.Namespace) -> None:
    models: dict[str, str] = {}
    for text in arguments.model:
        name, _, spec = text.partition("=") if "=" in text.partition(":")[0] else (text, "", text)
        if models.setdefault(name, spec) != spec:
            raise InputError(f"Two models are called {name!r}. Give each its own NAME=.")
    settings = _settings(arguments, list(models))
    which = {"targets": arguments.targets, "limit": arguments.limit, "retry_errors": arguments.retry_errors}
    if arguments.dry_run:
        print(
            estimate(
                Plan(
                    Store(arguments.out),
                    models,
                    arguments.images,
                    settings,
                    shard=parse_shard(arguments.shard),
                    remote=False,
                    **which,
                )
            )
        )
        return
    where = {
        "engine": "local" if arguments.ray is None else "ray",
        "address": arguments.ray or None,
        "workers": arguments.workers,
    }
    print(
        compare(
            models, arguments.images, out=arguments.out, shard=arguments.shard, **where, **which, **settings
        ).summary()
    )


def _report(arguments: argparse.Namespace) -> None:
    study = Study.open(arguments.study)
    for path in arguments.out:
        print(f"Saved {study.save(path, width=arguments.width)}")


def _demo(options: Sequence[str]) -> int:
    for module, package in (("jupyterlab", "jupyterlab"), ("timm", "timm"), ("skimage", "scikit-image")):
        require(module, package, "The demo")
    here = Path(__file__).parent
    source = next(
        path for path in (here / "quick_start.ipynb", here.parent / "notebooks/quick_start.ipynb") if path.exists()
    )
    notebook = (Path.cwd() if os.access(Path.cwd(), os.W_OK) else Path.home()) / "xai-widgets-demo" / source.name
    if not notebook.exists():  # an earlier copy may hold the user's work
        save_file(notebook, source.read_bytes())
    quiet = ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.news_url=None"]
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in options else []
    command = [sys.executable, "-m", "jupyterlab", str(notebook), *quiet, *as_root, *options]
    if os.name == "posix":  # so that Ctrl-C and kill reach JupyterLab itself
        os.execv(sys.executable, command)
    return subprocess.call(command)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take σ
        sys.stdout.reconfigure(errors="replace")
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    try:
        if arguments.command == "demo":
            return _demo(others)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}")
        {"explain": _explain, "compare": _compare, "report": _report}[arguments.command](arguments)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped." + " The same command resumes." * (arguments.command == "compare"), file=sys.stderr)
        return 130
    return 0
