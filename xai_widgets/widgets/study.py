"""StudyExplorer: a study's overview, and under it a MetricExplorer for the image that was clicked."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets
import numpy as np
from PIL import Image
from torch import Tensor

from xai_widgets.errors import InputError
from xai_widgets.export.view import Blobs
from xai_widgets.export.wording import number, percent_range
from xai_widgets.images.colours import to_screen
from xai_widgets.images.picture import to_pil
from xai_widgets.records import percent
from xai_widgets.study.reopen import Origin, image_of, model_of, row_keywords
from xai_widgets.study.study import Study
from xai_widgets.widgets import cells
from xai_widgets.widgets.base import ViewWidget
from xai_widgets.widgets.explorer import MetricExplorer
from xai_widgets.widgets.snapshot import Snapshot

_EXTREMES = 4
_POINTS_A_METHOD = 150
_THUMBNAIL = (160, 160)


class _Overview(ViewWidget):
    def __init__(self, study: Study, origin: Origin, show: Callable[[MetricExplorer], None]) -> None:
        self._origin, self._show = origin, show
        view = study._view()
        self._frame, self._manifest = view.frame, view.manifest
        self.summary, self.snapshot = view.summary(), Snapshot()
        self._model = functools.lru_cache(maxsize=1)(
            functools.partial(model_of, manifest=self._manifest, origin=origin)
        )
        self._opened = "Click an image or a point to open it below."
        table = self.summary.table.dropna(subset="explained")
        first = table[table.model == table.model.iloc[0]].sort_values("explained").iloc[-1] if len(table) else None
        self._detail = self._detail_of("", "") if first is None else self._detail_of(first.model, first.method)
        super().__init__("study")
        self._flush()

    def _thumbnail(self, row: Any) -> str | None:
        try:
            image = image_of(row, self._origin)
        except InputError:
            return None
        if isinstance(image, Tensor):
            picture = Image.fromarray(
                to_screen(image.detach().cpu().float().reshape(-1, *image.shape[-2:]), None).numpy()
            )
        else:
            picture = to_pil(image.pixels)
        picture.thumbnail(_THUMBNAIL)
        picture.save(buffer := io.BytesIO(), "JPEG", quality=88)
        return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"

    def _detail_of(self, model: str, method: str) -> dict[str, Any]:
        rows = self._frame[(self._frame.model == model) & self._frame.explained.notna()]
        ranked = rows[rows.method == method].sort_values("explained", ascending=False)
        count = min(_EXTREMES, (len(ranked) + 1) // 2)
        # Seeds are hashes, so the lowest are a random sample, and the same images for every method.
        points = rows.dropna(subset="sensitivity").sort_values("seed").groupby("method").head(_POINTS_A_METHOD)

        def gallery(part: Any) -> list[dict[str, Any]]:
            return [
                {"image": row.image, "text": percent(row.explained), "thumbnail": self._thumbnail(row)}
                for row in part.itertuples()
            ]

        return {
            "model": model,
            "method": method,
            "boxes": [
                {"method": name, "quantiles": np.quantile(part.explained, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()}
                for name, part in rows.groupby("method")
            ],
            "points": points[["method", "image", "explained", "sensitivity"]].to_dict("records"),
            "best": gallery(ranked.head(count)),
            "worst": gallery(ranked[::-1].head(count)),
        }

    def _compose(self) -> tuple[dict[str, Any], Blobs]:
        def interval(row: Any) -> str:
            return percent_range((row.explained_low, row.explained_high)) if row.images > 1 else ""

        cells_shown = [
            {
                "model": row.model,
                "method": row.method,
                "share": row.explained,
                "explained": f"{percent(row.explained)} {interval(row)}".strip(),
                "detail": f"sensitivity {number(row.sensitivity)}",
                "best": bool(row.best),
            }
            for row in self.summary.table.dropna(subset="explained").itertuples()
        ]
        view = {
            "verdict": self.summary.verdict.text,
            "status": self.summary.status,
            "models": list(self._manifest["models"]),
            "methods": [{"name": name, "title": title} for name, title in self.summary._titles.items()],
            "cells": cells_shown,
            "opened": self._opened,
            "snapshot": self.snapshot.css_class,
        }
        return view | self._detail, Blobs()

    def _on_select(self, message: Mapping[str, Any]) -> None:
        self._detail = self._detail_of(str(message["model"]), str(message["method"]))

    def _on_open(self, message: Mapping[str, Any]) -> None:
        self.open_row(self._detail["model"], str(message["image"]))

    def open_row(self, name: str, image: str) -> MetricExplorer:
        rows = self._frame[(self._frame.model == name) & (self._frame.image == image) & self._frame.predicted.notna()]
        if rows.empty:
            raise InputError(
                f"The study has no scores for the model {name!r} on the image {image!r}. See study.to_frame()."
            )
        row = rows.iloc[0]
        model, keywords = self._model(name)
        keywords = keywords | row_keywords(row, self._origin)
        explorer = MetricExplorer(model, image_of(row, self._origin), **keywords)
        self._opened = f"Below: {image} on {name}, with the study's settings and this row's seed."
        self._show(explorer)
        self._publish()
        return explorer


class StudyExplorer(ipywidgets.VBox):
    """A study's table, distributions and extreme images. Clicking an image opens it in a MetricExplorer.

    A folder holds no code, so pass whatever the study's rows need and `compare` was not given in this process:
    `models`, `images`, and the `methods`, `preprocess` or `baseline` of your own.
    """

    children: tuple[Any, ...]

    def __init__(self, study: Study | str, *, models: Any = None, images: Any = None, **settings: Any) -> None:
        study = study if isinstance(study, Study) else Study.open(study)
        origin = study._origin.extended(models, images, **settings)
        self._overview = _Overview(study, origin, self._show)
        super().__init__([self._overview])
        cells.watch(self)

    def explore(self, model: str, image: str) -> MetricExplorer:
        """Open one row's image under the overview, as a click does."""
        return self._overview.open_row(model, image)

    def _show(self, explorer: MetricExplorer) -> None:
        for earlier in self.children[1:]:
            earlier.close()
        self.children = (self._overview, explorer)

    def _settle(self) -> None:
        """Nothing here runs in the background; an opened explorer is waited for by itself."""

    def _ipython_display_(self) -> None:
        snapshot, summary = self._overview.snapshot, self._overview.summary
        snapshot.update(
            {
                "text/html": f'<div class="{snapshot.css_class}">{summary._repr_html_()}</div>',
                "text/plain": repr(summary),
            }
        )
        snapshot.show_after(self, self._overview)

    def close(self) -> None:
        if getattr(self, "comm", None) is not None:
            for widget in (*self.children, self.layout):
                widget.close()
            cells.forget(self)
            super().close()
