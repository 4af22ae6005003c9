"""How the classes of folders, Datasets and tables become a model's, and when that is refused."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

from tests.study_support import album, paint
from tests.support import image
from xai_widgets import InputError
from xai_widgets.engine.classes import ClassNames
from xai_widgets.settings import checked
from xai_widgets.study.inputs.images import find_images
from xai_widgets.study.inputs.targets import Targets

ANIMALS = ("ant", "cat", "dog", "fox")
NUMBERS = [str(number) for number in range(12)]


def classes_of(images, targets, labels=None, count=None):
    found = find_images(images)
    names = ClassNames(labels and tuple(labels), count or len(labels))
    return Targets(targets, found, found.items).for_model("m", names, own_labels=False)


def folders(root, *names):
    return paint(root, {f"{name}/a.png": seed for seed, name in enumerate(names)})


class Records:
    """As a Hugging Face Dataset reads."""

    def __init__(self, records, names=None):
        self.records, self.features = records, {"label": SimpleNamespace(names=names)}

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        return self.records[index]


@pytest.mark.parametrize(
    "mapping",
    [{"2": 1, "1": 0, "0": 2}, {"2": np.int64(1), "1": np.int64(0), "0": np.int64(2)}, {0: "1", 1: "2", 2: "0"},
     {"0": "1", "1": "2", "2": "0"}],
)  # fmt: skip
def test_a_mappings_direction_follows_from_its_values(mapping):
    assert checked("labels", mapping) == ("1", "2", "0")


def test_a_dataset_goes_by_name_also_through_subsets(tmp_path):
    first, second = ImageFolder(folders(tmp_path / "a", "cat", "fox")), ImageFolder(folders(tmp_path / "b", "dog"))
    assert classes_of(first, "dataset", ANIMALS) == {"cat/a.png": 1, "fox/a.png": 3}
    mixed = Subset(Subset(ConcatDataset([first, second]), torch.tensor([2, 0, 1])), [2, 0])
    assert classes_of(mixed, "dataset", ANIMALS) == {"a/fox/a.png": 3, "b/dog/a.png": 2}
    records = [{"image": image(), "label": 0}, {"image": image(), "label": 1}]
    assert classes_of(Records(records, ["fox", "ant"]), "dataset", ANIMALS) == {"0": 3, "1": 0}


def test_a_dataset_keeps_its_indices_where_names_do_not_speak_against_them(tmp_path):
    records = [{"image": image(), "label": 1}]
    assert classes_of(Records(records, ["airplane", "cat"]), "dataset", ("plane", "cat")) == {"0": 1}
    assert classes_of(Records(records, ["a", "b"]), "dataset", ("LABEL_0", "LABEL_1")) == {"0": 1}
    renumbered = ImageFolder(folders(tmp_path, "cat", "fox"), target_transform=[2, 0].__getitem__)
    assert list(classes_of(renumbered, "dataset", ANIMALS).values()) == [2, 0]


@pytest.mark.parametrize("form", ["folders", "dataset"])
@pytest.mark.parametrize(
    ("names", "labels", "count", "wanted"),
    [
        (NUMBERS, None, 12, "order is open"),
        (NUMBERS, "abcdefghijkl", 12, "order is open"),
        (NUMBERS, NUMBERS, 12, list(range(12))),
        (NUMBERS, sorted(NUMBERS), 12, [0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]),
        (["00", "01", "02"], None, 3, [0, 1, 2]),
        (["train/cat", "val/dog"], None, 2, "splits"),
        (["control", "test"], None, 2, [0, 1]),
        (["cat", "fox"], None, 4, "2 class folders"),
        (["cats", "dogs"], ("dog", "cat"), 2, "No class of the model"),
        (["n01440764", "n01443537"], ("tench", "goldfish"), 2, [0, 1]),
    ],
)
def test_folders_are_classes_only_in_a_known_order(tmp_path, form, names, labels, count, wanted):
    images = ImageFolder(folders(tmp_path, *names)) if form == "dataset" else folders(tmp_path, *names)
    if isinstance(wanted, str):
        with pytest.raises(InputError, match=wanted):
            classes_of(images, form, labels, count)
    else:
        found = classes_of(images, form, labels, count)
        assert [found[f"{name}/a.png"] for name in names] == wanted


def test_a_link_does_not_take_a_class_folders_place(tmp_path):
    (folders(tmp_path, "cat", "dog", "fox") / "best").symlink_to("fox")
    assert classes_of(tmp_path, "folders", count=3) == {"cat/a.png": 0, "dog/a.png": 1, "fox/a.png": 2}


def test_a_list_for_files_whose_order_is_open_is_refused(tmp_path):
    paint(tmp_path, {"2.png": 0, "10.png": 1})
    for targets in ([0, 1], {0: 0, 1: 1}):
        with pytest.raises(InputError, match=r"10\.png comes before 2\.png"):
            classes_of(tmp_path, targets, count=2)
    assert classes_of([tmp_path / "2.png", tmp_path / "10.png"], [0, 1], count=2) == {"2.png": 0, "10.png": 1}


def as_table(names, folder):
    (folder / "t.csv").write_text("".join(f"{name},1\n" for name in names))
    return folder / "t.csv"


FORMS = {
    "table": as_table,
    "frame": lambda names, _: pd.DataFrame({"file": names, "class": 1}),
    "mapping": lambda names, _: dict.fromkeys(names, 1),
    "series": lambda names, _: pd.Series(1, index=names),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("listed", "is_other"),
    [("train", True), ("D:\\test2017", True), ("images_train", True), ("valid", False), ("trainset/val", False),
     ("old", False)],
)  # fmt: skip
def test_classes_of_another_split_are_refused(tmp_path, form, listed, is_other):
    images, targets = album(tmp_path / "val", 1), FORMS[form]([f"{listed}/0.png"], tmp_path)
    if is_other:
        with pytest.raises(InputError, match="another split"):
            classes_of(images, targets, count=2)
    else:
        assert classes_of(images, targets, count=2) == {"0.png": 1}


def test_a_table_of_other_pictures_is_refused_and_one_of_resized_copies_is_not(tmp_path):
    images, table = album(tmp_path / "small", 1), as_table(["large/0.png"], tmp_path)
    album(tmp_path / "large", 1, first=5)
    with pytest.raises(InputError, match=r"lists large/0\.png in t\.csv"):
        classes_of(images, table, count=2)
    Image.open(images / "0.png").resize((50, 50)).save(tmp_path / "large/0.png")
    assert classes_of(images, table, count=2) == {"0.png": 1}


def test_a_splits_own_table_of_bare_names_is_refused_for_another(tmp_path):
    album(tmp_path / "train", 1, first=5)
    for table in (
        as_table(["0.png"], tmp_path / "train"),
        as_table(["0.png"], tmp_path).rename(tmp_path / "train.csv"),
    ):
        with pytest.raises(InputError, match="another split"):
            classes_of(album(tmp_path / "val", 1), table, count=2)


def test_a_part_of_a_dataset_without_files_is_not_matched_by_name():
    part = Subset(Records([{"image": image(seed)} for seed in range(3)]), [2, 0])
    with pytest.raises(InputError, match="as a list"):
        classes_of(part, {"0": 1, "1": 0, "2": 0}, count=2)
    assert classes_of(part, [1, 0], count=2) == {"0": 1, "1": 0}


def test_a_record_gives_its_pixel_values_or_its_undecoded_file(tmp_path):
    file = album(tmp_path, 1) / "0.png"
    records = [{"image": Image.open(file), "pixel_values": values} for values in (image(), image().tolist())]
    records += [{"image": {"bytes": file.read_bytes(), "path": None}}, {"image": {"bytes": None, "path": str(file)}}]
    decoded = [item.load().decoded for item in find_images(Records(records)).items]
    assert all(torch.equal(one, image()) for one in decoded[:2])
    assert all(np.array_equal(one.pixels, Image.open(file)) for one in decoded[2:])
