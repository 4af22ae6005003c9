"""ToyExplorer: both formulas, worked step by step on a 3×3 image."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
import traitlets

from xai_widgets.analysis.toy import CLASSES, PRESETS, TARGET, Grid, Toy, checked_noise
from xai_widgets.checks import choice, whole_number
from xai_widgets.errors import InputError
from xai_widgets.export.view import Blobs
from xai_widgets.export.wording import number
from xai_widgets.widgets.base import Checked, ViewWidget
from xai_widgets.widgets.snapshot import in_words

_NO_NOISE: Grid = ((0.0,) * 3,) * 3
_OFFERED = ("gradient", "guided_backprop", "integrated_gradients", "grad_cam", "smooth_gradient")
_ROWS_SHOWN = 8


class ToyExplorer(ViewWidget):
    """Infidelity and sensitivity for one perturbation, `noise`, of a grey 3×3 input to a real two-class model.

    Args:
        method: The saliency method to start with.

    Example:
        ToyExplorer("integrated_gradients")
    """

    noise = Checked()
    method = Checked()
    infidelity: Any = traitlets.Any(read_only=True)
    sensitivity: Any = traitlets.Any(read_only=True)

    def __init__(self, method: str = "gradient") -> None:
        self._toy = Toy()
        self.model, self.input, self.target = self._toy.model, self._toy.prepared.source.x.clone(), TARGET
        self._trait_values.update(noise=_NO_NOISE, method=self._method_name(method))
        self._tried: list[tuple[Grid, float, float | None]] = []
        self._draws_made = 0
        super().__init__("toy")
        self._recompute(None)

    def _method_name(self, method: Any) -> str:
        if not isinstance(method, str):
            raise InputError(f"method is {method!r}. Give a name, such as 'gradient' or 'integrated_gradients'.")
        return self._toy.job(method).methods[0].algorithm.name

    @traitlets.validate("noise", "method")
    def _check(self, proposal: Any) -> Any:
        return (checked_noise if proposal["trait"].name == "noise" else self._method_name)(proposal["value"])

    @traitlets.observe("noise", "method")
    def _recompute(self, change: Any) -> None:
        working = self._toy.work(self.method, self.noise)
        with self._lock:
            self._working = working
            if change and change["name"] == "method":
                self._tried = []
            if self.noise != _NO_NOISE and all(self.noise != noise for noise, _, _ in self._tried):
                self._tried = [*self._tried[-9999:], (self.noise, working.infidelity, working.sensitivity)]
        self.set_trait("infidelity", working.infidelity)
        self.set_trait("sensitivity", working.sensitivity)
        self._snapshot.update(in_words(self._in_words()))
        self._publish()

    def _ipython_display_(self) -> None:
        self._flush()
        self._snapshot.show_after(self, self)

    def _in_words(self) -> str:
        w = self._working
        return (
            f"ToyExplorer ({self.method}) with noise {self.noise}: the predicted drop is {number(w.predicted)} and the "
            f"actual one {number(w.actual)}. Infidelity is {number(w.infidelity)}, and sensitivity "
            f"{number(w.sensitivity)}. Run the cell to explore it."
        )

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        w, tried = self._working, self._tried
        noise = torch.tensor(self.noise, dtype=torch.float64)
        grids = {
            "input": self.input,
            "attribution": w.attribution,
            "scored": w.scored,
            "perturbed": w.perturbed,
            "moved": w.moved,
        }
        grids |= {"noise": noise, "products": noise * w.scored}
        methods = self._toy.prepared.bench.catalogue.chosen([*_OFFERED, self.method])
        rows = [
            {
                "number": index + 1,
                "noise": [value for row in grid for value in row],
                "infidelity": error,
                "sensitivity": change,
            }
            for index, (grid, error, change) in enumerate(tried)
        ]
        preset = next((p for p in PRESETS if p.noise == self.noise and self.method == "gradient"), None)
        view = {
            "grids": {name: grid.flatten().tolist() for name, grid in grids.items()},
            **{
                name: getattr(w, name)
                for name in ("predicted", "actual", "infidelity", "norm", "sensitivity_abs", "sensitivity")
            },
            "classes": list(CLASSES),
            "logits": w.logits.tolist(),
            "probabilities": w.logits.softmax(1).tolist(),
            "method": self.method,
            "offered": [{"name": method.name, "title": method.title} for method in methods],
            "presets": [preset.title for preset in PRESETS],
            "sentence": preset.sentence if preset else "",
            "tried": rows[-_ROWS_SHOWN:],
            "mean": sum(error for _, error, _ in tried) / len(tried) if tried else None,
            "maximum": max((change for _, _, change in tried if change is not None), default=None),
        }
        return view, Blobs()

    def _on_set(self, message: Mapping[str, Any]) -> None:
        for name, value in dict(message["changes"]).items():
            setattr(self, choice("setting", name, ("noise", "method")), value)

    def _on_cell(self, message: Mapping[str, Any]) -> None:
        row, column = divmod(whole_number("index", message["index"], 0, 8), 3)
        noise = [list(values) for values in self.noise]
        noise[row][column] = message["value"]
        self.noise = noise

    def _on_draw(self, message: Mapping[str, Any]) -> None:
        self._draws_made += 1
        self.noise = self._toy.drawn(message["perturbation"], self._draws_made)

    def _on_preset(self, message: Mapping[str, Any]) -> None:
        preset = PRESETS[whole_number("preset", message["index"], 0, len(PRESETS) - 1)]
        if self.method != "gradient":
            self.noise, self.method = _NO_NOISE, "gradient"
        self.noise = preset.noise

    def _on_reset(self, _: Mapping[str, Any]) -> None:
        self.noise, self._tried = _NO_NOISE, []
