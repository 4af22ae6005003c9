import unicodedata
from pathlib import Path

import pandas as pd
import pytest

from xai_widgets import InputError
from xai_widgets.engine.classes import ClassNames
from xai_widgets.study.inputs.items import ImageSet, Item
from xai_widgets.study.inputs.table import TableOptions
from xai_widgets.study.inputs.targets import Targets

NAMES = ["cats/é 1.png", "dogs/2.png", "dogs/x.png"]
LABELS = ("birds", "cats", "dogs")
WANTED = dict(zip(NAMES, [1, 2, 0], strict=True))
PLAIN = "file,class\ncats/é 1.png,cats\ndogs/2.png,dogs\ndogs/x.png,birds\n"


def resolved(targets, labels=LABELS, classes=3, names=NAMES, folder="", **more):
    images = ImageSet([Item(name, Path(folder, name)) for name in names])
    return Targets(targets, images, images.items, **more).for_model("m", ClassNames(labels, classes), own_labels=False)


FILES = {
    "plain": PLAIN.encode(),
    "BOM and CRLF": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": PLAIN.replace("\n", "\r").encode(),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no BOM": PLAIN.encode("utf-16-be"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "a stray NUL": ("My\0 labels\n" + PLAIN).encode(),
    "UTF-32": PLAIN.encode("utf-32"),
    "a title with other separators": ("Labels, final\nby A, B and C\n\n" + PLAIN.replace(",", ";")).encode(),
    "a title that names an image": ("2\n" + PLAIN.replace(",", "|")).encode(),
    "decimal commas": "é 1.png;1,0\n2.png;2,0\nx.png;0,0".encode(),
    "ragged notes": "file,class,note\né 1.png,1,a;b|c\n2.png,2\nx.png,0,d;e|f".encode(),
    "spaces": '"é 1.png" 1\n2.png 2\nx.png 0'.encode(),
    "padded": "file | class\né 1.png | 1\n2.png   | 2\nx.png   | 0".encode(),
    "semicolons": ("sep=;\n" + PLAIN.replace(",", ";")).encode(),
    "Windows paths": PLAIN.replace("\ncats/", "\nC:\\Data\\CATS\\").replace("dogs/", ".\\dogs\\").encode(),
    "title and blanks": ("My labels, final,,\n\n" + PLAIN.replace("\n", "\n,,\n")).encode(),
    "no header, indices": "é 1.png,1\n2.png,2.0\nx.png, 0\nother.png,1".encode(),
    "no suffixes": "2,2\nx,0\né 1,1".encode(),
    "a no-break space": PLAIN.replace(" ", "\xa0").encode(),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN).encode(),
    "pandas' index": ",file,answer\n0,é 1,1\n1,x,0\n2,2,2".encode(),
    "R's row names": '"file","fold","class"\n"1","é 1.png",2,1\n"2","2.png",1,2\n"3","x.png",1,0'.encode(),
    "the label first": "label,file\n1,é 1.png\n2,2.png\n0,x.png".encode(),
    "a column a class": "image,birds,cats,dogs\né 1,0.0,1.0,0.0\n2,0.0,0.0,1.0\nx,1.0,0.0,0.0".encode(),
    "class decides": "file,label,class\né 1.png,0,1\n2.png,0,2\nx.png,1,0".encode(),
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
        ("file,label,category\né 1.png,0,1\n2.png,0,2\nx.png,1,0", "disagree: 'label' .*'category'.*target_column"),
        ("file,first,second\né 1.png,0,1\n2.png,0,2\nx.png,1,0", "'first' .*'second'.*target_column"),
        ("before,after,class\né 1.png,2.png,1\n2.png,x.png,2\nx.png,é 1.png,0", "'before' .*'after'.*file_column"),
        ("file,class\né 1.png,1,5\n2.png,2\nx.png,0", "line 2 has 3 fields"),
        ("file,birds,cats,dogs\né 1,0,1,1\n2,0,0,1\nx,1,0,0", "line 2 marks 2"),
        ("file,x,y,breed\né 1.png,0,1,2\n2.png,0,2,1\nx.png,1,0,1", "3 columns.*target_column"),
        ("a.png,1", "No row"),
        ("2.png,1,2", "2 columns"),
        ("PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_bad_csv_names_the_line_and_the_cause(text, words, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    with pytest.raises(InputError, match=words):
        resolved(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["€0", "5µm", "Müller", "–’", "Ångström, J"])
def test_a_short_table_keeps_its_signs(name, encoding, tmp_path):
    (tmp_path / "t.csv").write_bytes(f'file,class\n"{name}.png",naïve\n'.encode(encoding))
    assert resolved(tmp_path / "t.csv", ("a", "b", "naïve"), names=[f"{name}.png"]) == {f"{name}.png": 2}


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


def test_the_user_can_name_the_columns_and_the_encoding(tmp_path):
    text = "前,後,甲,乙\n2.png,猫.png,0,1\n猫.png,2.png,0,2"
    (tmp_path / "t.csv").write_bytes(text.encode("shift_jis"))
    got = resolved(tmp_path / "t.csv", names=["猫.png", "2.png"], column="乙", reading=TableOptions("shift_jis", "後"))
    assert got == {"猫.png": 1, "2.png": 2}
    with pytest.raises(InputError, match=r"no columns of that name.*'甲'"):
        resolved(tmp_path / "t.csv", names=["2.png"], column="丙", reading=TableOptions("shift_jis", "後"))


def test_of_two_splits_with_the_same_names_the_images_own_counts(tmp_path):
    (tmp_path / "t.csv").write_text("file,label\ntrain/0.png,1\nval/0.png,2\ntrain/1.png,0\n")
    assert resolved(tmp_path / "t.csv", names=["0.png"], folder="data/val") == {"0.png": 2}
    with pytest.raises(InputError, match=r"no class for 1 of the images, such as '1\.png'"):
        resolved(tmp_path / "t.csv", names=["0.png", "1.png"], folder="data/val")
    with pytest.raises(InputError, match="Keep one"):
        resolved(tmp_path / "t.csv", names=["0.png"], folder="data/other")


def test_a_series_goes_by_name_and_a_frame_is_a_table():
    series = pd.Series(WANTED)[::-1]
    assert resolved(series) == resolved(series.rename("label").rename_axis("file").reset_index()) == WANTED
    assert resolved(pd.Series([1, 2, 0], index=[70, 50, 60])) == WANTED
    with pytest.raises(InputError, match="by position"):
        resolved(pd.Series([1, 2], index=[1, 0]), names=["0.png", "1.png"])
