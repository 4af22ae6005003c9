"""Scores one image, or one after another on the same model."""

from __future__ import annotations

import functools
import threading
from typing import Any

from tqdm.auto import tqdm

from xai_widgets.engine.job import Job
from xai_widgets.engine.prepared import PreparedImage, Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import Caution, InputError
from xai_widgets.metrics.names import scorers_for
from xai_widgets.models.devices import choose_device
from xai_widgets.result import Result, result_of
from xai_widgets.scoring.schedule import advance, planned_passes, prepare_image, progress_of
from xai_widgets.settings import DECLARED, Settings

_BAR_AFTER_SECONDS = 2
# The settings of a model that do not shape its copy.
_FREE_TO_OVERRIDE = ("preprocess", "window", "labels", "prompts", "layer")
_OUTDATED = Caution(
    "The model's weights have changed since the Evaluator copied them, and this result is for the earlier ones. "
    "Call refresh() to take the current weights."
)


def evaluate(model: Any, img: Any, *, progress: bool | None = None, **settings: Any) -> Result:
    """Compute saliency maps of one image, and score them.

    Args:
        model: A torch classifier, segmenter or detector, or a SPEC such as "timm:resnet18.a1_in1k".
        img: A picture, or a float tensor that is the model's input as it stands.
        progress: Whether to show a bar. By default only long runs get one.
        **settings: Such as `methods`, `metrics`, `target`, `preprocess`, `mask` and `seed`.

    Returns:
        The maps, their scores and the verdicts.

    Example:
        print(evaluate(model, "cat.jpg", methods=["grad_cam", "ig"]).advice)
    """
    return _finished(prepare_image(model, img, settings), progress)


class Evaluator:
    """Copies and examines a model once, for a loop over images. After more training, call `refresh`.

    Args:
        model, progress, **settings: As for `evaluate`.

    Example:
        evaluator = Evaluator(model, metrics="removal")
        results = [evaluator.evaluate(file) for file in files]
    """

    def __init__(self, model: Any, *, progress: bool | None = None, **settings: Any) -> None:
        self._progress, self._settings = progress, Settings.of(settings)
        # The model is no attribute, or a model that holds us would be copied with us, and keep each earlier copy alive.
        self._new_bench = functools.partial(Workbench, model, self._settings)
        self._lock = threading.RLock()
        scorers_for(self._settings)
        self.refresh()

    def refresh(self) -> None:
        """Take the model's current weights. A SPEC is loaded again.

        Example:
            optimiser.step()
            evaluator.refresh()
        """
        self._bench = self._new_bench()

    @functools.cached_property
    def _bench(self) -> Workbench:
        return self._new_bench()

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out our copy of the model, which is made again on first use."""
        return {name: value for name, value in vars(self).items() if name not in ("_bench", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def evaluate(self, img: Any, *, progress: bool | None = None, **overrides: Any) -> Result:
        """Score one image. The result does not depend on what was evaluated before.

        Args:
            img, progress: As for `evaluate`.
            **overrides: Settings for this image alone. Those that shape the model's copy, such as `device`, are fixed.

        Returns:
            What `evaluate(model, img, **settings, **overrides)` gives.

        Example:
            evaluator.evaluate("cat.jpg", target="tabby")
        """
        settings = self._settings.with_prompts(overrides.get("prompts", self._settings.prompts)).changed(**overrides)
        sample = Sample.read(img)
        scorers_for(settings)
        with self._lock:  # the copy serves one run at a time
            self._refuse_another_model(settings)
            bench = self._bench.afresh(settings)
            prepared = bench.prepare(sample, planned_passes(bench))
            if prepared.bench.network.is_outdated():
                prepared.notes.append(_OUTDATED)
            return _finished(prepared, self._progress if progress is None else progress)

    def _refuse_another_model(self, settings: Settings) -> None:
        fixed = [name for name, one in DECLARED.items() if one.scope == "model" and name not in _FREE_TO_OVERRIDE]
        changed = [name for name in fixed if settings[name] != self._settings[name]]
        asked = settings.device
        if (
            asked != self._settings.device
            and choose_device(asked, None, threaded=False)[0] != self._bench.network.device
        ):
            changed.append("device")
        if changed:
            name = changed[0]
            raise InputError(
                f"{name} is fixed when an Evaluator copies the model. Make another with {name}={settings[name]!r}."
            )


def _finished(prepared: PreparedImage, progress: bool | None) -> Result:
    job = Job(prepared, prepared.bench.settings)
    delay = 0 if progress else _BAR_AFTER_SECONDS
    with tqdm(total=1, disable=progress is False, delay=delay, leave=False, unit="pass") as bar:
        for _ in advance([job]):
            if not bar.disable:
                done, bar.total = progress_of(job)
                bar.update(done - bar.n)
    return result_of(job)
