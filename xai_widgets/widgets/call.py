"""The Python call that gives an explorer's numbers. What it cannot name is left as `...`, which `evaluate` refuses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from xai_widgets.export.display import Display
from xai_widgets.methods.own.method import Method
from xai_widgets.metrics.custom import Metric
from xai_widgets.metrics.names import scorers_for
from xai_widgets.records import Record
from xai_widgets.settings import DECLARED, Settings
from xai_widgets.widgets.origins import variable_holding

_WANTED = {"region": "the region that is outlined, which is the explorer's `region`"}


def python_call(record: Record, known: Mapping[str, str | None], display: Display) -> str:
    """The call that repeats the run. `known` has any code for "model", "img" and keywords that are objects."""
    lines = [
        _argument("", known["model"], f"the model, {record.model_name}, as it was when the explorer was made"),
        _argument("", known["img"], f"the picture {record.image_name or 'that the explorer shows'}"),
        *_keywords(record.settings, known),
    ]
    options = (f"{name}={value!r}" for name, value in asdict(display).items() if value != getattr(Display(), name))
    arguments = "".join(f"    {line}\n" for line in lines)
    return f"import xai_widgets\n\nxai_widgets.evaluate(\n{arguments}).figure({', '.join(options)})\n"


def _argument(lead: str, code: str | None, wanted: str) -> str:
    return f"{lead}{code}," if code else f"{lead}...,  # Replace ... with {' '.join(wanted.split())}."


def _keywords(settings: Settings, known: Mapping[str, str | None]) -> Iterator[str]:
    usual_metrics = tuple(scorer.as_setting for scorer in scorers_for(settings.changed(metrics=None)))
    defaults = Settings.of({"metrics": usual_metrics})
    for name, value in settings.items():
        is_plain = isinstance(value, str | int | float | tuple)
        if name == "device" or value is None or (is_plain and value == defaults[name]):
            continue
        if DECLARED[name].scope == "choice":
            yield f"{name}=["
            yield from (f"    {_choice(item)}" for item in value)
            yield "],"
        elif is_plain:
            yield f"{name}={(isinstance(value, tuple) and known.get(name)) or repr(value)},"
        else:
            yield _argument(f"{name}=", known.get(name), _WANTED.get(name, f"your {name}"))
    if known.get("device"):
        yield f"device={known['device']},"


def _variable(thing: Any) -> str | None:
    return variable_holding(lambda value: value is thing)


def _choice(item: str | Method | Metric) -> str:
    if isinstance(item, str):
        return f"{item!r},"
    kind, code = type(item).__name__, _variable(item)
    if code is None and (function := _variable(item.fn)):
        last = f"kind={item.kind!r}" if isinstance(item, Method) else f"better={item.better!r}"
        code = f"xai_widgets.{kind}({function}, name={item.name!r}, {last})"
    return _argument("", code, f"your {kind} {item.name!r}")
