"""The settings as command-line flags, which follow from their declarations."""

from __future__ import annotations

import argparse
import json
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xai_widgets.errors import InputError, describe
from xai_widgets.export.display import MODES, DisplayKeywords
from xai_widgets.images.picture import check_value_count
from xai_widgets.images.scans.preprocess import SCALING_NAMES
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.custom import Metric
from xai_widgets.models.loading.spec import import_object
from xai_widgets.settings import BACKGROUNDS, DECLARED, Settings

_OWN = {"methods": Method, "metrics": Metric}
# How to write, as text, a setting that in Python is an object.
_SPELLINGS = {
    "methods": "as file.py:name of a Method",
    "metrics": "as file.py:name of a Metric",
    **dict.fromkeys(BACKGROUNDS, "or a .npy or .pt file"),
    "preprocess": f"{', '.join(SCALING_NAMES)}, or module:name or file.py:name of a transform",
    "window": "as --window=LOW,HIGH",
    "labels": "a file with one on each line, a JSON file, or names joined by commas",
    "prompts": "several quoted texts, or one value as for --labels",
}


def add_settings(parser: argparse.ArgumentParser, *, per_model: bool, only: Sequence[str] = ()) -> None:
    group = parser.add_argument_group("settings")
    for name in only or DECLARED:
        setting, default = DECLARED[name], getattr(Settings, name)
        repeats = per_model and setting.scope == "model"
        forms = [*setting.options, *filter(None, [_SPELLINGS.get(name)])]
        separator = ", " if setting.scope == "choice" else ": "
        text = f"{setting.help}{separator}{', '.join(forms)}" if forms else setting.help
        text += "; write MODEL=VALUE for one model" if repeats else ""
        text += f" (default: {default})" if isinstance(default, str | int | float) else ""
        how: dict[str, Any] = {"action": "append" if repeats else "store"}
        how |= {"nargs": "+", "action": "extend"} if setting.scope == "choice" else {}
        how |= {"nargs": "+", "action": "append"} if name == "prompts" else {}
        group.add_argument(f"--{name.replace('_', '-')}", help=text.replace("%", "%%"), **how)


def _labels(text: str) -> Any:
    if "," in text and not os.path.exists(text):
        return [name.strip() for name in text.split(",")]
    content = Path(text).read_text(encoding="utf-8-sig")
    return (
        json.loads(content)
        if text.lower().endswith(".json")
        else [line.strip() for line in content.strip().splitlines()]
    )


def _prompts(texts: Sequence[str]) -> Any:
    """Only a single value can be a file, or have commas between its prompts."""
    first = texts[0]
    is_listing = "," in first or os.path.isfile(first) or first.lower().endswith((".txt", ".json", ".csv"))
    found = _labels(first) if len(texts) == 1 and is_listing else list(texts)
    is_lines = len(texts) == 1 and os.path.isfile(first) and not first.lower().endswith(".json")
    return list(filter(None, found)) if is_lines else found


def _prompts_by_model(flags: Sequence[Sequence[str]], models: Sequence[str]) -> Any:
    """The prompts of all `--prompts` flags. A prompt may hold "=", so only a model's name counts before one."""
    texts: dict[str | None, list[str]] = {}
    for first, *rest in flags:
        model = next((name for name in models if first.startswith(f"{name}=")), None)
        texts.setdefault(model, []).extend([first.removeprefix(f"{model}=") if model else first, *rest])
    found = {model: _value("prompts", own) for model, own in texts.items()}
    return {model: found.get(model, found.get(None)) for model in models} if models else found[None]


def _value(name: str, text: Any) -> Any:
    """What a flag's text stands for."""
    try:
        if name == "labels":
            return _labels(text)
        if name == "prompts":
            return _prompts(text)
        if name == "preprocess" and ":" in text:
            return import_object(text)
        if own := _OWN.get(name):
            found = [import_object(part) if ":" in part else part for item in text for part in item.split(",")]
            return [one if isinstance(one, (str, own)) else own(one) for one in found]
        if name in BACKGROUNDS and text.lower().endswith(".npy"):
            mapped = np.load(text, mmap_mode="r")
            check_value_count(name, mapped.shape)
            return torch.from_numpy(np.array(mapped))
        if name in BACKGROUNDS and text.lower().endswith(".pt"):
            return torch.load(text, "cpu", weights_only=True, mmap=zipfile.is_zipfile(text))
        return DECLARED[name].from_text(text)
    except InputError:
        raise
    except Exception as error:  # the user's own file may raise anything
        flag = f"--{name.replace('_', '-')}"
        raise InputError(f"{flag} {text} could not be read ({describe(error)}). Check it against --help.") from error


def settings_in(arguments: argparse.Namespace, models: Sequence[str] = ()) -> dict[str, Any]:
    """The keywords of the flags that were given. With `models`, a model's setting maps their names to values."""
    given = {name: value for name in DECLARED if (value := getattr(arguments, name, None)) is not None}
    prompts = {"prompts": _prompts_by_model(given.pop("prompts"), models)} if "prompts" in given else {}
    settings = {
        name: _value(name, text) for name, text in given.items() if not (models and DECLARED[name].scope == "model")
    }
    for name in given.keys() - settings.keys():
        settings[name] = {}
        for text in sorted(given[name], key=lambda text: "=" in text):  # one model's value overrides the common one
            model, _, value = text.rpartition("=")
            settings[name] |= dict.fromkeys([model] if model else models, _value(name, value))
    return settings | prompts


def add_display(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overlay", type=float, help="the maps' opacity, 0 to 1")
    parser.add_argument("--mode", choices=MODES)
    parser.add_argument("--clip", type=float, help="the percentile at which colours saturate")


def display_in(arguments: argparse.Namespace) -> Any:
    names = DisplayKeywords.__annotations__
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def models_in(arguments: argparse.Namespace) -> dict[str, str]:
    """The SPEC of each `--model [NAME=]SPEC`, by name."""
    models: dict[str, str] = {}
    for text in arguments.model:
        name, _, spec = text.partition("=") if "=" in text.partition(":")[0] else (text, "", text)
        if models.setdefault(name, spec) != spec:
            raise InputError(f"Two models are called {name!r}. Give each its own NAME=.")
    return models


def files_named(arguments: argparse.Namespace) -> Iterator[str]:
    """The texts that may name an input file: each argument but --out, and its parts, as in `net.py:build@best.pt`."""
    for name, value in vars(arguments).items():
        texts = value if isinstance(value, list) else [value]
        for text in [flag[0] for flag in value or ()] if name == "prompts" else texts:
            if isinstance(text, str) and name != "out":
                yield from (text, *re.split(r"[@,]|:(?![\\/])", text))
