"""What a card can offer when its map is blank, or something has failed."""

from __future__ import annotations

from xai_widgets.engine.job import Job
from xai_widgets.methods.grad_cam import GradCam
from xai_widgets.metrics.custom import CustomScorer
from xai_widgets.metrics.names import scorers_for
from xai_widgets.result import Result
from xai_widgets.scoring.schedule import drain, maps_only
from xai_widgets.widgets.copies import at_layer


def layers_that_work(job: Job) -> dict[str, str]:
    """For each blank map that depends on a layer, the last layer at which it is not blank."""
    found = {}
    for method in job.mapped:
        if method.algorithm.uses_layer and method.map.norm == 0:
            for layer in reversed(_candidates(job)):
                # Plain Grad-CAM takes one pass, and rules a layer out for those that take many.
                tests = dict.fromkeys([GradCam.name, at_layer(method.algorithm, layer)])
                if all(_shows_something(job.varied(methods=name, layer=layer)) for name in tests):
                    found[method.name] = layer
                    break
    return found


def _candidates(job: Job) -> list[str]:
    """Behind a segmenter's or a detector's encoder, a map would only repeat the region."""
    classifier = job.prepared.classifier
    layers, default = classifier.layers, classifier.layer(None)
    if job.prepared.task == "classifier" or default is None:
        return layers
    return layers[: layers.index(default.name) + 1]


def _shows_something(job: Job) -> bool:
    drain(maps_only([job]))
    return any(method.map.norm > 0 for method in job.mapped)


def worth_retrying(job: Job, result: Result) -> list[str]:
    """The methods that failed, or on which a user's metric did. Our own metrics would only give the same reason."""
    own = [scorer.name for scorer in scorers_for(job.settings) if isinstance(scorer, CustomScorer)]
    return [
        name for name, score in result.scores.items() if score.unavailable or any(score.cell(k).failure for k in own)
    ]
