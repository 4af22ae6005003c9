"""Tiny random models under the names of the large ones that the manual downloads."""

import pytest

from tests import two_towers
from tests.support import seeded
from tests.test_task_libraries import detr


def save_stand_ins(folder, text):
    """If the text names them. transformers takes a folder of that name before it asks the hub."""
    if (name := "google/siglip-base-patch16-224") in text:
        two_towers.pipeline("Siglip").save_pretrained(folder / name)
    if (name := "facebook/detr-resnet-50") in text:
        transformers = pytest.importorskip("transformers")
        model = seeded(lambda: transformers.DetrForObjectDetection(detr(transformers, "Detr")))
        model.class_labels_classifier.bias.data[1] += 5  # so that it detects something
        model.save_pretrained(folder / name)
        transformers.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96}).save_pretrained(folder / name)
