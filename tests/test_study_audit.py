"""Masks, true classes, and the selection of images that an audit ends in."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

from tests.study_support import album, assert_cells_kept, cheap, contents, refused, tiny, watched
from tests.support import NASTY, cnn, run
from xai_widgets import Box, InputError, Metric, Study
from xai_widgets.cli import main

AUDIT = {"methods": ["gradient", "gbp"], "metrics": ["localisation"]}


def region(columns):
    inside = np.zeros((16, 16), bool)
    inside[:, :columns] = True
    return inside


def draw_masks(folder, widths):
    folder.mkdir(exist_ok=True)
    for name, columns in widths.items():
        Image.fromarray(region(columns).astype(np.uint8)).save(folder / name)
    return folder


FORMS = {
    "a folder": lambda photos: draw_masks(photos.parent / "masks", {"0.png": 4, "1.png": 8, "2.png": 12}),
    "a subfolder": lambda photos: draw_masks(photos / "masks", {"0.png": 4, "1.png": 8, "2.png": 12}),
    "the same folder": lambda photos: draw_masks(photos, {"0_mask.png": 4, "1_mask.png": 8, "2_mask.png": 12}),
    "a mapping": lambda _: {"2": region(12), "0.png": Box(0, 0, 4, 16), "1.png": region(8)},
    "a list": lambda _: [region(4), region(8), region(12)],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_image_gets_its_own_mask(photos, out, form):
    rows = tiny(photos, out, masks=FORMS[form](photos), **AUDIT).to_frame().query("method == 'gradient'")
    assert rows.mask_area.tolist() == [0.25, 0.5, 0.75]
    alone = run(cnn(), photos / "1.png", preprocess="imagenet", mask=region(8), **AUDIT).scores["gradient"]
    assert rows.mass_in_mask.iloc[1] == pytest.approx(alone.mass_in_mask, rel=1e-4)
    assert tiny(photos, out).to_frame().image.nunique() == 3  # a later run without masks takes none for an image


def test_a_missing_empty_or_misfitting_mask_gives_a_reason_and_no_number(photos, out):
    study = tiny(photos, out, masks={"0.png": region(0), "1.png": np.ones((5, 9), bool)}, methods=["gradient"])
    rows = study.to_frame()
    assert (rows.mass_in_mask.count(), rows.explained.count(), rows.error.count()) == (0, 3, 0)
    for reason, words in zip(rows.localisation_error, ("empty", "5", "no mask"), strict=True):
        assert words in reason
    assert "Localisation lacks a number in 3 rows" in study.summary().status


def test_masks_and_truth_join_a_finished_study_and_a_new_mask_costs_only_its_cells(photos, out, tmp_path):
    before = cheap(photos, out).to_frame()
    masks, truth = draw_masks(tmp_path / "masks", {"0.png": 4, "1.png": 8}), [int(before.predicted[0]), 0, 1]
    rows = tiny(photos, out, masks=masks, truth=truth).to_frame()
    assert_cells_kept(before[["model", "image", "method", "target", "sparseness"]], rows)
    assert rows.correct.tolist() == (before.predicted == truth).tolist()
    assert set(rows.correct) == {True, False}
    draw_masks(masks, {"1.png": 2, "2.png": 12})
    with watched() as cells:
        later = tiny(photos, out, masks=masks).to_frame()
    assert sorted(cells) == [("1.png", "gradient", "localisation"), ("2.png", "gradient", "localisation")]
    assert later.mask_area.tolist() == [0.25, 0.125, 0.75]
    assert later.correct.equals(rows.correct)


@pytest.mark.parametrize("growth", [{"methods": ["gradient", "gbp"]}, {"methods": "gradient", "recompute": "gradient"}])
def test_a_study_that_grows_without_masks_reads_its_own_again(photos, out, tmp_path, growth):
    masks = draw_masks(tmp_path / "masks", {"0.png": 4, "1.png": 8})
    tiny(photos, out, masks=masks, methods="gradient", metrics="localization")
    later = tiny(photos, out, {"a": cnn(), "b": cnn()}, **growth).to_frame()
    whole = tiny(photos, tmp_path / "whole", {"a": cnn(), "b": cnn()}, masks=masks, metrics="localisation", **growth)
    columns = ["mass_in_mask", "mask_area", "mask_digest", "mask_path", "localisation_error"]
    pd.testing.assert_frame_equal(later[columns], whole.to_frame()[columns], rtol=1e-4)


@pytest.mark.parametrize("loss", ["changed", "deleted", "no file"])
def test_a_lost_mask_is_asked_for_only_where_it_is_needed(photos, out, tmp_path, loss):
    masks = draw_masks(tmp_path / "masks", {"0.png": 4})
    before = tiny(photos, out, masks={"0.png": region(4)} if loss == "no file" else masks, **AUDIT).to_frame()
    draw_masks(masks, {"0.png": 8})
    if loss == "deleted":
        (masks / "0.png").unlink()
    with refused(out, "need the mask of 0.png"):
        tiny(photos, out, methods=["gradient", "gbp", "ig"])
    study = tiny(photos, out, methods=AUDIT["methods"], metrics="sparseness")
    assert_cells_kept(before, study.to_frame())
    assert "is not drawn" in study.select(image="0.png").save(tmp_path / "page.html").read_text()


def test_one_mask_for_all_is_refused_at_once_if_it_cannot_be_read(photos, out):
    for mask, words in ((photos, "pass masks"), (region(0), "empty"), ("nowhere.png", "Cannot open")):
        with refused(out, words):
            cheap(photos, out, mask=mask)


def test_a_column_of_mask_files_may_have_gaps(photos, out, tmp_path):
    masks = draw_masks(tmp_path / "masks", {"a.png": 4})
    table = pd.DataFrame({"file": ["0.png", "1.png"], "mask": [str(masks / "a.png"), np.nan]})
    rows = cheap(photos, out, masks=table.set_index("file")["mask"], metrics="localisation").to_frame()
    assert rows.mask_area[0] == 0.25
    assert rows.localisation_error[1:].tolist() == ["this image has no mask"] * 2


def test_an_own_metric_says_why_it_got_no_mask(photos, out):
    needs = Metric(lambda mask: mask.sum(), name="needs", better="higher")
    may = Metric(lambda mask=None: mask is None, name="may", better="higher")
    rows = cheap(photos, out, masks={"0.png": np.ones((5, 9), bool)}, metrics=[needs, may]).to_frame()
    assert ("9×5" in rows.needs_error[0], "9×5" in rows.may_error[0], rows.may[1]) == (True, True, 1)


def test_masks_that_fit_no_image_are_refused(photos, out, tmp_path):
    with refused(out, "None of the masks has the name of an image"):
        cheap(photos, out, masks=draw_masks(tmp_path / "masks", {"other.png": 4}))


def test_the_command_line_takes_a_table_masks_truth_and_a_metric(photos, out, tmp_path, capsys):
    (photos / "list.csv").write_text("file,site,answer\n0.png,north,0\n2.png,south,3\n")
    masks = draw_masks(tmp_path / "masks", {"0.png": 4, "2.png": 8})
    (tmp_path / "mine.py").write_text(
        "from xai_widgets import Metric\nlargest = Metric(lambda target: target, name='index', better='higher')"
    )
    flags = f"--images {photos}/list.csv --masks {masks} --truth-column answer --out {out} --methods gradient"
    flags += f" --metrics removal localisation {tmp_path}/mine.py:largest --removal-samples 2 --precision full"
    assert main(["compare", "--model", "a=tests.support:cnn", "--preprocess", "imagenet", *flags.split()]) == 0
    assert "Regions that matter" in capsys.readouterr().out
    rows = Study.open(out).to_frame()
    assert rows[["site", "truth", "mask_area"]].to_numpy().tolist() == [["north", 0, 0.25], ["south", 3, 0.5]]
    assert rows["index"].tolist() == rows.target.tolist()
    assert Study.open(out).summary().by("site").site.tolist() == ["north", "south"]


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    photos = album(folder / "photos", 4)
    images = {name: photos / f"{index}.png" for index, name in enumerate(["a", "b", NASTY, "d"])}
    top = run(cnn(), images["a"], preprocess="imagenet", **AUDIT).target
    truth, masks = [top, top, (top + 1) % 4, (top + 1) % 4], [region(width) for width in (14, 6, 2, 10)]
    return tiny(images, folder / "out", masks=masks, truth=truth, labels=list("wxyz"), **AUDIT), folder


def test_pointing_has_wilsons_interval_also_where_every_image_hits(audit, photos, out):
    certain = tiny(photos, out, masks=[region(16)] * 3, **AUDIT)
    assert certain.summary().table.pointing.tolist() == [1, 1]
    for row in (row for study in (certain, audit[0]) for row in study.summary().table.itertuples()):
        hits = stats.binomtest(round(row.pointing * row.pointing_images), row.pointing_images)
        assert (row.pointing_low, row.pointing_high) == pytest.approx(hits.proportion_ci(method="wilson"))


def test_a_selection_sorts_and_filters_as_pandas_would(audit):
    study, rows = audit[0], audit[0].to_frame()
    wanted = rows[(rows.method == "gradient") & ~rows.correct].sort_values("mass_in_mask", ascending=False)
    chosen = study.select(sort="mass_in_mask", descending=True, method="gradient", correct=False).to_frame()
    assert chosen.image.tolist() == wanted.image.tolist() == ["d", NASTY]
    assert study.select(sort="mask_area", limit=2).to_frame().image.unique().tolist() == [NASTY, "b"]
    assert set(study.select(truth=rows.truth_label[rows.image == "a"].iloc[0]).to_frame().image) == {"a", "b"}
    for keywords, words in (({"sort": "mass"}, "mass_in_mask"), ({"correct": "no"}, "True or False")):
        with pytest.raises(InputError, match=words):
            study.select(**keywords)


def test_a_selection_takes_bounds_and_refuses_what_would_match_nothing(audit, tmp_path, capsys):
    study = audit[0]
    assert set(study.select(mask_area="<0.375").to_frame().image) == {NASTY}
    between = study.select(mask_area=[">= 0.375", "<.7"])
    assert set(between.to_frame().image) == {"b", "d"}
    assert "&gt;= 0.375 and &lt; 0.7" in between.save(tmp_path / "page.html").read_text()
    assert main(["select", str(audit[1] / "out"), "--where", "mask_area>=0.375", "mask_area<0.7"]) == 0
    assert repr(between) in capsys.readouterr().out
    for wanted in ((0, 0.4), lambda area: area < 0.4, slice(0, 0.4), "<small", ["<0.4", 0.875]):
        with pytest.raises(InputError, match=r"such as '<0\.2'"):
            study.select(mask_area=wanted)
    with pytest.raises(InputError, match="one column"):
        study.select(sort=["correct", "mask_area"])


def test_tables_give_the_blind_level_beside_the_mass(audit):
    summary = audit[0].summary()
    assert summary.table.mask_area.tolist() == [0.5, 0.5]
    assert summary.by_prediction.mask_area.tolist() == [0.625, 0.625, 0.375, 0.375]
    assert re.search(r"Chance +50% +50%", repr(summary))
    assert re.search(r"Control: chance +25% +25%", repr(run(mask=region(4), **AUDIT)))


def test_a_selection_saves_as_one_page_with_its_maps(audit, tmp_path):
    study, folder = audit
    before = contents(folder)
    page = study.select(sort="mask_area", limit=3).save(tmp_path / "page.html").read_text()
    assert list(map(html.unescape, re.findall(r"<h2>\d\. (.*?)</h2>", page))) == [NASTY, "b", "d"]
    assert page.count('src="data:image/') == page.count("<svg") == 3 * 3
    assert "The first 3 of 4 images" in page
    assert "</script>" not in page
    assert contents(folder) == before
    with pytest.raises(InputError, match="models="):
        Study.open(folder / "out").select(limit=1).save(tmp_path / "other.html")


def test_the_command_line_selects_as_python_does(audit, tmp_path, capsys):
    study, folder = audit
    select = ["select", str(folder / "out"), "--sort", "mass_in_mask", "--descending", "--where", "method=gbp"]
    files = ["--out", str(tmp_path / "a.csv"), "--out", str(tmp_path / "a.html")]
    assert main([*select, "correct=False", *files, "--model", "a=tests.support:cnn"]) == 0
    wanted = study.select(sort="mass_in_mask", descending=True, method="gbp", correct=False)
    assert repr(wanted) in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "a.csv").mass_in_mask.tolist() == pytest.approx(wanted.to_frame().mass_in_mask)
    page = (tmp_path / "a.html").read_text()
    assert (page.count('src="data:image/'), "the prediction is wrong" in page) == (2 * 2, True)
    row = study.to_frame().query("image == 'a'").iloc[0]
    for condition in (f"truth={row.truth}", f"truth={row.truth_label}"):
        assert main([*select, condition, "mask_area=0.875", "mask_area=0.125"]) == 0
        assert (
            capsys.readouterr().out.splitlines()[1:]
            == repr(study.select(image="a", method="gbp", sort="mass_in_mask")).splitlines()[1:]
        )
    for slip, words in (("corect=true", "Did you mean 'correct'"), ("correct=no", "True or False")):
        assert main([*select, slip]) == 2
        assert words in capsys.readouterr().err
    assert main([*select, *files]) == 2
    assert "--model NAME=SPEC" in capsys.readouterr().err
