from pathlib import Path

import pytest

from xai_widgets import InputError
from xai_widgets.engine.classes import ClassNames
from xai_widgets.study.items import Collection, Item
from xai_widgets.study.targets import Targets

NAMES = ["cats/é 1.png", "dogs/2.png", "dogs/x.png"]
LABELS = ("birds", "cats", "dogs")
WANTED = dict(zip(NAMES, [1, 2, 0], strict=True))
PLAIN = "file,class\ncats/é 1.png,cats\ndogs/2.png,dogs\ndogs/x.png,birds\n"


def resolved(targets, labels=LABELS, classes=3, names=NAMES):
    images = Collection([Item(name, Path(name)) for name in names])
    return Targets(targets, images, images.items).for_model("m", ClassNames(labels, classes), own_labels=False)


FILES = {
    "plain": PLAIN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no BOM": PLAIN.encode("utf-16-be"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "semicolons": ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
    "Windows paths": PLAIN.replace("\ncats/", "\nC:\\Data\\CATS\\").replace("dogs/", ".\\dogs\\").encode(),
    "title and blanks": ("My labels, final,,\n\n" + PLAIN.replace("\n", "\n,,\n")).encode(),
    "no header, indices": "é 1.png,1\n2.png,2.0\nx.png, 0\nother.png,1".encode(),
    "no suffixes": "2,2\nx,0\né 1,1".encode(),
    "more columns": 'ID;CLASS;Note;File Name\n7;Cats;"a;b";é 1.png\n8;2;;2.png\n9;BIRDS;;x.png'.encode(),
}


@pytest.mark.parametrize("case", FILES)
def test_a_csv_is_read_as_people_save_it(case, tmp_path):
    (tmp_path / "t.csv").write_bytes(FILES[case])
    assert resolved(tmp_path / "t.csv") == WANTED


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PLAIN.replace("birds", "brids"), "line 4.*Did you mean 'birds'"),
        (PLAIN.replace("birds", "3"), "line 4.*0 to 2"),
        (PLAIN.replace("birds", ""), "line 4.*no class"),
        (PLAIN + "x.png,cats", "line 5.*line 4"),
        (PLAIN.replace("dogs/x", "dogs/y"), "no class for 1 of the images"),
        ("file,class,fold\né 1.png,,1\n2.png,,1\nx.png,,2", "line 2.*no class"),
        ("a.png,1", "No row"),
        ("2.png,1,2", "2 columns"),
        ("PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_bad_csv_names_the_line_and_the_cause(text, words, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match=words):
        resolved(tmp_path / "t.csv")


def test_a_number_that_is_also_a_name_is_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_text("x.png,1")
    with pytest.raises(InputError, match="name or an index"):
        resolved(tmp_path / "t.csv", labels=("1", "2", "3"), names=["x.png"])


def test_mappings_and_lists():
    assert resolved({"é 1.png": "cats", Path("/data/dogs/2.png"): 2, 2: 0}) == resolved(["cats", 2, 0]) == WANTED


def test_folders_go_through_labels_or_else_in_order():
    assert list(resolved("folders").values()) == [1, 2, 2]
    assert list(resolved("folders", labels=None, classes=2).values()) == [0, 1, 1]
    with pytest.raises(InputError, match=r"2 class folders.*3 outputs"):
        resolved("folders", labels=None)
    with pytest.raises(InputError, match="no class called 'dogs'"):
        resolved("folders", labels=("cats", "dog"), classes=2)
