"""A mask or a class never goes to another picture that only has the same name or number."""

import numpy as np
import pytest
from torch.utils.data import Dataset, Subset
from torchvision.datasets import ImageFolder

from tests.study_support import cheap, paint, square_mask
from tests.support import cnn
from xai_widgets import InputError


def masks_in(folder, sides):
    for name, side in sides.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        square_mask(folder / name, side)
    return folder


def areas(images, out, masks):
    return cheap(images, out, masks=masks, metrics=["localisation"]).to_frame().mask_area.tolist()


def test_an_image_does_not_get_what_belongs_to_another_classs_namesake(tmp_path):
    dogs = paint(tmp_path / "images", {"cat/1.png": 0, "dog/1.png": 1}) / "dog"
    masks, out = masks_in(tmp_path / "masks", {"cat/1.png": 8}), tmp_path / "out"
    for given in (masks, masks / "cat"):
        with pytest.raises(InputError, match="other pictures with the same names"):
            areas(dogs, out, given)
    with pytest.raises(InputError, match="gives no class"):
        cheap(dogs, out, targets={"cat/1.png": 0})
    assert areas(dogs, out, masks_in(masks, {"dog/1.png": 4})) == [1 / 16]


def test_another_folder_of_masks_beside_the_images_is_no_namesake(tmp_path):
    images = paint(tmp_path / "images", {"1.png": 0})
    masks_in(tmp_path / "masks", {"1.png": 8})
    assert areas(images, tmp_path / "out", masks_in(tmp_path / "better/masks", {"1.png": 4})) == [1 / 16]


class Wrapped(Dataset):
    def __init__(self, part):
        self.part = part

    def __len__(self):
        return len(self.part)

    def __getitem__(self, index):
        return self.part[index]


def test_places_in_a_dataset_are_not_taken_for_file_names(tmp_path):
    whole = ImageFolder(paint(tmp_path / "images", {f"cat/{n}.png": n for n in range(4)}))
    masks, out = masks_in(tmp_path / "masks", {f"{n}.png": 2 * n + 2 for n in range(4)}), tmp_path / "out"
    part = Wrapped(Subset(whole, [3, 2]))
    for images in (part, Wrapped([whole[3], whole[2]])):
        with pytest.raises(InputError, match="as a list"):
            areas(images, out, masks)
    with pytest.raises(InputError, match="as a list"):
        cheap(part, out, targets={str(n): n for n in range(4)})
    assert areas(part, out, [masks / "3.png", masks / "2.png"]) == [64 / 256, 36 / 256]


def test_folds_are_not_taken_for_classes(tmp_path):
    names = [f"{fold}/{kind}/x.png" for fold in ("fold1", "fold2") for kind in ("cat", "dog")]
    images, out = paint(tmp_path / "images", {name: seed for seed, name in enumerate(names)}), tmp_path / "out"
    for given, targets in ((images, "folders"), (ImageFolder(images), "dataset")):
        with pytest.raises(InputError, match="same subfolders"):
            cheap(given, out, cnn(classes=2), targets=targets)
    rows = cheap(images, out, cnn(classes=2), targets="folders", labels=["fold2", "fold1"]).to_frame()
    assert rows.target.tolist() == [1, 1, 0, 0]


def test_numpys_integers_are_places_as_pythons_are(tmp_path):
    images = paint(tmp_path / "images", {"1.png": 0, "2.png": 1})
    assert cheap(
        images, tmp_path / "out", targets=dict(zip(np.arange(2), [3, 2], strict=True))
    ).to_frame().target.tolist() == [3, 2]


def test_labels_may_map_names_to_numpys_integers(tmp_path):
    images, labels = paint(tmp_path / "images", {"cat/a.png": 0, "dog/a.png": 1}), np.arange(2)
    rows = cheap(
        images, tmp_path / "out", cnn(classes=2), labels={"dog": labels[0], "cat": labels[1]}, targets="folders"
    )
    assert rows.to_frame().target.tolist() == [1, 0]
