"""Scores one image."""

from __future__ import annotations

from typing import Any

from tqdm.auto import tqdm

from xai_widgets.engine.job import Job
from xai_widgets.engine.run import advance, prepare_image, progress_of
from xai_widgets.result import Result, result_of

_BAR_AFTER_SECONDS = 2


def evaluate(model: Any, img: Any, *, progress: bool | None = None, **settings: Any) -> Result:
    """Compute saliency maps of one image, with their infidelity and max-sensitivity.

    `model` is a torch classifier or a SPEC such as "timm:resnet18.a1_in1k". `img` is a picture, or a float tensor that
    is the model's input as it stands. The main settings are `methods`, `target`, `noise_std`, `radius`, `n_samples`,
    `perturbation` and `seed`; docs/api.md lists them all. `progress` shows a bar; by default only long runs get one.
    """
    prepared = prepare_image(model, img, settings)
    job = Job(prepared, prepared.bench.settings)
    delay = 0 if progress else _BAR_AFTER_SECONDS
    with tqdm(total=progress_of(job)[1], disable=progress is False, delay=delay, leave=False, unit="pass") as bar:
        for _ in advance([job]):
            done, bar.total = progress_of(job)
            bar.update(done - bar.n)
    return result_of(job)
