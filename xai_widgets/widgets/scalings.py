"""The explorer's question, for a model that does not say how its pictures are scaled."""

from __future__ import annotations

import copy
from typing import Any

from xai_widgets.engine.intake import UnknownPreprocessing
from xai_widgets.engine.prepared import Sample
from xai_widgets.engine.workbench import Workbench
from xai_widgets.errors import InputError
from xai_widgets.widgets.request import Upload

_TITLES = {
    "imagenet": "ImageNet's mean and std",
    "0..1": "0 to 1, as ToTensor gives",
    "centred": "−1 to 1",
    "0..255": "0 to 255",
    "min-max": "Its lowest to highest value as 0 to 1",
    "z-score": "Mean 0 and std 1",
    "raw": "The values as they are",
}


def scaled_as(bench: Workbench, name: str) -> Workbench:
    """A copy of the workbench with that preprocessing, for a trial that leaves the question open."""
    other = copy.copy(bench)
    other.preprocess_as(name)
    return other


def scalings_view(bench: Workbench, upload: Upload, question: UnknownPreprocessing) -> list[dict[str, Any]]:
    """Each answer with the top class that it gives. If the model fails on all of them, that is raised instead."""
    options, failures = [], []
    for name in question.answers:
        trial = scaled_as(bench, name)
        try:
            prepared = trial.prepare(Sample(upload.image, upload.name), passes=0)
        except InputError as error:
            failures.append(error)
            outcome = "the model fails"
        else:
            form = ".0%" if prepared.classifier.gives_probabilities else ".3g"
            outcome = next((f"{top.label} {top.probability:{form}}" for top in prepared.found), "nothing is found")
        options.append({"name": name, "title": _TITLES[name], "outcome": outcome})
    if len(failures) == len(options):
        raise failures[0]
    return options
