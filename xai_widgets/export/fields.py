"""The settings as the view takes them: their values, and a control for each, from its declaration."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from xai_widgets.settings import DECLARED, SCALES, Settings

LIVE_SETTINGS = tuple(name for name, setting in DECLARED.items() if setting.live)
OWN = "own"  # the option that stands for an object of the user's, such as a tensor
_ALWAYS_SHOWN = ("noise_std", "radius", "n_samples")
_SIZE_OF = {"gaussian": "noise_std", "square": "square_size"}


def settings_view(settings: Settings) -> dict[str, Any]:
    plain = settings.plain()
    return {name: OWN if isinstance(settings[name], Tensor) else plain[name] for name in LIVE_SETTINGS}


def fields_view(
    settings: Settings,
    metrics: Mapping[str, str],
    own: Collection[str] = (),
    used: Collection[str] = LIVE_SETTINGS,
    unit: float = 1,
) -> list[dict[str, Any]]:
    """A control for each live setting. The sliders of σ and r follow the input's `unit`.

    `metrics` has the titles of those on offer, `own` the settings that offer OWN, and `used` those that matter.
    """
    values, fields = settings_view(settings), []
    idle = {size for kind, size in _SIZE_OF.items() if kind != settings.perturbation}
    for name in LIVE_SETTINGS:
        setting = DECLARED[name]
        field: dict[str, Any] = {"name": name, "label": name.replace("_", " ").capitalize(), "help": setting.help}
        state = {"main": name in _ALWAYS_SHOWN, "used": name in used and name not in idle}
        if slider := setting.slider:
            low, high = (float(f"{end * unit:.9g}") if name in SCALES else end for end in (slider.low, slider.high))
            ends = {"min": low, "max": high, "step": slider.step, "log": slider.log}
            ends |= {"least": slider.limits[0], "most": slider.limits[1], "whole": setting.from_text is int}
            fields.append(
                field | state | ends | {"kind": "slider", "label": slider.label, "boxLabel": slider.box_label}
            )
        elif setting.options:
            words = [*setting.options, *([OWN] if name in own or values[name] == OWN else [])]
            options = [{"name": word, "title": word.capitalize()} for word in words]
            fields.append(field | state | {"kind": "one", "options": options})
        elif name == "metrics":
            options = [{"name": metric, "title": title} for metric, title in metrics.items()]
            fields.append(field | state | {"kind": "several", "options": options, "used": True})
    return fields
