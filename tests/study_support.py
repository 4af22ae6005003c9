"""Tiny studies, and ways to watch what they compute and write."""

import contextlib
import itertools
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support import cnn, own_gradient, pixels
from xai_widgets import InputError, Method, compare
from xai_widgets.study.run import runner as run_module
from xai_widgets.study.store.folder import Store

KEY = ["model", "image", "method"]
# A small batch keeps each image on its own, and so spares the padding.
TINY = {
    "n_samples": 2,
    "ig_steps": 2,
    "removal_samples": 2,
    "batch_size": 7,
    "progress": False,
    "preprocess": "imagenet",
}
CHEAP = {"methods": ["gradient"], "metrics": ["sparseness"]}


def paint(folder, seeds):
    """`seeds` maps file names to the seeds of their pictures."""
    for name, seed in seeds.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels(seed, (16, 16, 3))).save(folder / name)
    return folder


def album(folder, count=3, first=0):
    return paint(folder, {f"{index}.png": first + index for index in range(count)})


def square_mask(path, side):
    Image.fromarray(np.pad(np.full((side, side), 255, np.uint8), (0, 16 - side))).save(path)
    return path


def powered(power, sound_calls=None):
    """A user's method in several editions. With `sound_calls`, it raises after that many."""
    calls = itertools.count()

    def mine(model, inputs, targets):
        if sound_calls is not None and next(calls) >= sound_calls:
            raise RuntimeError("a bug")
        return own_gradient(model, inputs, targets) ** power

    return Method(mine, kind="gradient")


def tiny(images, out, model=None, **settings):
    models = model if isinstance(model, dict) else {"a": cnn() if model is None else model}
    return compare(models, images, out=out, **TINY | settings)


def cheap(images, out, model=None, **settings):
    return tiny(images, out, model, **CHEAP | settings)


def contents(out):
    return {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and ".locks" not in path.parts}


@contextlib.contextmanager
def refused(out, words):
    """The run inside is refused in these words, and leaves the folder as it was."""
    before = contents(out)
    with pytest.raises(InputError, match=words):
        yield
    assert contents(out) == before


def assert_pandas_reads_whole_rows(study, out):
    ours, theirs = study.to_frame(), pd.read_parquet(out / "rows").sort_values(KEY, ignore_index=True)
    for name in {"path", "mask_path"}.intersection(theirs):
        theirs[name] = theirs[name].map(lambda path: os.path.normpath(out / path), na_action="ignore")
    assert list(theirs) == list(ours)
    assert _plain(theirs) == _plain(ours)


def _plain(frame):
    return frame.astype(object).where(frame.notna(), None).to_numpy().tolist()


def assert_cells_kept(before, after, but=("metrics", "best", "removal_best", "revisions")):
    """Exactly, and not just up to rounding."""
    before = before.drop(columns=list(but), errors="ignore").set_index(KEY)
    pd.testing.assert_frame_equal(after.set_index(KEY).loc[before.index, list(before)], before, check_exact=True)


@contextlib.contextmanager
def watched():
    """Gives the list of (image, method, metric) that runs compute."""
    cells, compute = [], run_module.compute

    def recording(bench, task, *tick):
        names = [request.image.name for request in task.requests]
        cells.extend((n, a, b) for n in names for part in task.parts for a in part.methods for b in part.metrics)
        return compute(bench, task, *tick)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run_module, "compute", recording)
        yield cells


class Killed(BaseException):
    pass


def killed_at(step, work):
    """Runs `work` as a process that dies before that change to a study's folder. False if it finished first."""
    changes = []

    def mortal(change, counts):
        def changing(*arguments, **keywords):
            changes.extend([1] * counts(arguments[0]))
            if len(changes) > step:
                raise Killed
            return change(*arguments, **keywords)

        return changing

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "write", mortal(Store.write, lambda store: True))
        patch.setattr(Path, "unlink", mortal(Path.unlink, lambda path: path.suffix == ".parquet"))
        try:
            work()
        except Killed:
            return True
    return False
