"""The same folder for `out`, with other images, models or methods: no row is lost, doubled or mislabelled."""

import shutil

import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from tests.study_support import CHEAP, assert_cells_kept, cheap, paint, refused, watched
from tests.support import Wired, cnn, image, own_gradient
from xai_widgets import InputError, Method, Metric, Study
from xai_widgets.cli import main
from xai_widgets.engine.workbench import Workbench
from xai_widgets.settings import Settings
from xai_widgets.study.compute.fingerprints import model_marks

BOTH_WAYS_ON = "other pictures.*another folder for out.*overwrite=True"
NAMES = ["0.png", "1.png", "2.png"]


def dataset(*seeds):
    return torch.utils.data.TensorDataset(torch.stack(list(map(image, seeds))))


def test_a_second_folder_that_shares_names_and_one_picture_is_refused(photos, out, tmp_path):
    cheap(photos, out)
    second = paint(tmp_path / "second", {"0.png": 0, "1.png": 11, "2.png": 12})
    with refused(out, BOTH_WAYS_ON):
        cheap(second, out)
    replaced = cheap(second, out, overwrite=True).to_frame()
    assert_cells_kept(cheap(second, tmp_path / "fresh").to_frame(), replaced, but=())


def test_a_second_dataset_is_refused_and_a_longer_one_extends(out):
    before = cheap(dataset(1, 2), out).to_frame()
    with refused(out, BOTH_WAYS_ON):
        cheap(dataset(3, 4), out)
    assert_cells_kept(before, cheap(dataset(1, 2, 3), out).to_frame(), but=())


def test_files_that_are_away_keep_their_scores(photos, out, tmp_path):
    files = sorted(photos.iterdir())
    before = cheap(files, out).to_frame()
    photos.rename(tmp_path / "away")
    assert cheap(files, out, retry_errors=True).to_frame().equals(before)
    assert "Unfinished: 0 of 3" in cheap(files, out, methods=["grad_cam"]).summary().status
    (tmp_path / "away").rename(photos)
    assert cheap(files, out).to_frame().sparseness.count() == 6


def test_a_file_that_is_ruined_keeps_its_scores_unless_asked(photos, out):
    before = cheap(photos, out).to_frame()
    (photos / "1.png").write_text("no picture")
    with pytest.warns(UserWarning, match=r"1\.png.*keep their earlier rows"):
        resumed = cheap(photos, out)
    assert resumed.to_frame().equals(before)
    assert "Unfinished: 2 of 3" in resumed.summary().status
    assert cheap(photos, out, overwrite=True).to_frame().error.notna().tolist() == [False, True, False]


def test_renamed_and_moved_files_take_their_rows_along(photos, out, tmp_path):
    before = cheap(photos, out).to_frame()
    (photos / "2.png").rename(photos / "z.png")
    with watched() as cells:
        cheap(photos, out)
        rows = cheap(shutil.move(photos, tmp_path / "moved"), out).to_frame()
    assert (cells, rows.image.tolist()) == ([], ["0.png", "1.png", "z.png"])
    assert rows.sparseness.equals(before.sparseness)
    assert rows.path.tolist() == [str(tmp_path / "moved" / name) for name in rows.image]


def test_a_deleted_file_keeps_its_scores_but_not_its_errors(photos, out):
    (photos / "bad.png").write_text("no picture")
    assert "1 error row (" in cheap(photos, out).summary().status
    for name in ("bad.png", "0.png"):
        (photos / name).unlink()
    resumed = cheap(photos, out)
    assert resumed.to_frame().image.tolist() == NAMES
    assert resumed.summary().status == "3 of 3 pairs of image and model are in, with no errors."


def test_the_status_counts_what_every_run_set_out_to_do(photos, out, tmp_path):
    cheap(photos, out)
    done = cheap(paint(tmp_path / "more", {f"m{i}.png": 10 + i for i in range(6)}), out, shard="0/2")
    assert 3 < len(done.to_frame()) < 9
    assert f"Unfinished: {len(done.to_frame())} of 9" in done.summary().status


def strided():
    model = cnn()
    model.features[3].stride = (1, 1)
    return model


def shifted(by):
    return Wired(lambda net, x: net(x - by))


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ({}, {"model": strided()}, "other outputs"),
        ({"model": shifted(0)}, {"model": shifted(0.1)}, "other outputs"),
        ({"labels": list("abcd")}, {"labels": list("bacd")}, "other labels"),
    ],
)
def test_a_model_with_the_same_weights_that_differs_is_refused(photos, out, tmp_path, first, second, words):
    cheap(photos, out, **first)
    with refused(out, words):  # also where no stored image is at hand
        cheap(paint(tmp_path / "more", {"new.png": 9}), out, **second)


def test_rounding_is_no_other_model(photos, out):
    cheap(photos, out, shifted(0), limit=1)
    assert len(cheap(photos, out, shifted(1e-6)).to_frame()) == 3


def test_a_method_whose_helper_changed_is_refused(photos, out):
    class Mine:
        def __call__(self, model, inputs, targets):
            return self.finish(own_gradient(model, inputs, targets))

        def finish(self, maps):
            return maps

    cheap(photos, out, methods=[Method(Mine(), name="mine", kind="gradient")], limit=1)
    Mine.finish = lambda self, maps: -maps  # which sparseness, the only stored number, cannot see
    with refused(out, "method mine has changed"):
        cheap(photos, out, methods=[Method(Mine(), name="mine", kind="gradient")])


def test_a_function_has_the_architecture_that_the_first_release_stored():
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    assert model_marks(Workbench(lambda x: net(x), Settings()))["architecture"] == "8a6f562f72aed1499cd1d91c"


def test_other_targets_replace_rows_only_when_asked(photos, out):
    cheap(photos, out, targets=[0, 1, 2])
    with refused(out, r"class 2 for 2\.png, and now give 3"):
        cheap(photos, out, targets=[0, 1, 3])
    with watched() as cells:
        assert cheap(photos, out, targets=[0, 1, 3], overwrite=True).to_frame().target.tolist() == [0, 1, 3]
    assert [name for name, *_ in cells] == ["2.png"]


def test_our_figures_are_no_images_and_photos_under_out_are(photos):
    paint(photos, {"dogs/3.png": 3})
    first = cheap(photos, photos / "dogs")
    first.save(photos / "summary.png")
    first.figure().savefig(photos / "dogs/drawn.png")
    Figure((0.2, 0.2)).savefig(photos / "plot.png")  # a data set may be of plots
    assert cheap(photos, photos / "second").to_frame().image.tolist() == [*NAMES, "dogs/3.png", "plot.png"]


def test_no_command_saves_over_an_input(photos, out, capsys):
    pd.DataFrame({"file": NAMES, "class": [0, 1, 2]}).to_csv(table := photos / "classes.csv")
    cheap(photos, out, targets=table)
    (photos / "link.png").symlink_to(photos / "0.png")
    before = {path: path.read_bytes() for path in photos.iterdir()}
    explain = ["explain", photos / "0.png", "--model", "tests.support:cnn"]
    for *command, path in (
        [*explain, photos / "0.png"],
        [*explain, photos / "link.png"],
        [*explain, "--mask", photos / "1.png", photos / "1.png"],
        ["report", out, photos / "2.png"],
        ["report", out, table],
        ["select", out, table],
    ):
        assert main([*map(str, command), "--out", str(path)]) == 2
        assert "is one of the inputs" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in photos.iterdir()} == before


@pytest.mark.parametrize("batch_size", [6, None])
@pytest.mark.parametrize("metric", ["infidelity", "removal"])
def test_a_model_that_fails_on_every_image_stops_the_run_and_leaves_no_trace(out, batch_size, metric):
    def forward(net, x):
        if len(x) > 4:
            raise RuntimeError("at most 4 images")
        return net(x)

    images = {str(seed): image(seed) for seed in range(40)}
    settings = {"metrics": [metric], "n_samples": 6, "batch_size": batch_size}
    with watched() as cells, pytest.raises(InputError, match=r"first 8 images.*at most 4 images"):
        cheap(images, out, Wired(forward), **settings)
    assert len(cells) <= 16
    assert cheap(images, out, limit=1, **settings).to_frame().error.count() == 0


def test_images_without_masks_do_not_stop_a_run(out):
    images = {str(seed): image(seed) for seed in range(12)}
    done = cheap(images, out, masks={"11": torch.eye(16) > 0}, metrics=["localisation"])
    assert done.to_frame().mass_in_mask.count() == 1


def test_with_nothing_scored_the_command_fails(tmp_path, out, capsys):
    (tmp_path / "bad.png").write_text("no picture")
    flags = f"--model tests.support:cnn --images {tmp_path} --out {out} --methods {CHEAP['methods'][0]}"
    assert main(["compare", *flags.split()]) == 2
    assert "Nothing was scored" in capsys.readouterr().err
    assert Study.open(out).to_frame().error.count() == 1


@pytest.mark.parametrize("form", [pd.Series.tolist, pd.Series.to_dict, pd.Series.copy])
@pytest.mark.parametrize("order", [[1, 2, 0], [2, 1]])
def test_two_columns_of_a_shuffled_or_filtered_frame_stay_together(photos, out, form, order):
    frame = pd.DataFrame({"file": [str(photos / name) for name in NAMES], "y": [2, 0, 1]}).iloc[order]
    rows = cheap(frame.file, out, targets=form(frame.y)).to_frame()
    assert dict(zip(rows.path, rows.target, strict=True)) == dict(zip(frame.file, frame.y, strict=True))


def test_a_column_of_two_joined_frames_loses_no_image(photos, out):
    files = pd.Series([photos / name for name in NAMES], index=[0, 1, 0])
    assert cheap(files, out).to_frame().image.tolist() == NAMES


def test_no_figure_replaces_a_photo_that_has_no_row_or_has_moved(photos, out, tmp_path):
    study = cheap(photos, out, limit=1)
    for name in NAMES:
        with refused(photos, "one of the inputs"):
            study.save(photos / name)
    study.save(study.save(photos / "figure.png"))
    moved = photos.rename(tmp_path / "moved")
    with refused(moved, "one of the inputs"):
        study.save(moved / study.to_frame().image[0])


def test_masks_that_moved_with_the_images_stay_masks(photos, out, tmp_path):
    (photos / "masks").mkdir()
    for name in [*NAMES, "spare.png"]:
        mask = Image.new("L", (16, 16))
        mask.paste(255, (0, 0, 5, 16))
        mask.save(photos / "masks" / name)
    cheap(photos, out, masks=photos / "masks", metrics=["localisation"])
    moved = photos.rename(tmp_path / "moved")
    assert cheap(moved, out).to_frame().image.tolist() == NAMES
    rows = cheap(moved, out, methods=["integrated_gradients"]).to_frame()
    assert len(rows) == rows.mass_in_mask.count() == 6


def test_a_table_of_images_with_gaps_from_r_and_decomposed_accents(out, tmp_path):
    paint(tmp_path, {"a.png": 0, "b.png": 1, "e\u0301.png": 2})
    table = tmp_path / "t.csv"
    table.write_bytes("file,age,land,group\na.png,9,NA,<18\nb.png,NA,DE,adult\n\xe9.png,30,NA,adult".encode())
    study = cheap(table, out)
    assert study.to_frame().sparseness.count() == 3
    assert study.select(age=">10").to_frame()[["age", "land"]].to_numpy().tolist() == [[30, "NA"]]
    assert study.select(group="<18").to_frame().image.tolist() == ["a.png"]
    with pytest.raises(InputError, match="holds text"):
        study.select(group="<20")


def test_code_that_cannot_be_probed_is_compared_on_a_stored_image(out):
    def on_real_images(factor):
        real = image(1).sum()
        return [Metric(lambda input: factor if torch.isclose(input.sum().cpu(), real) else 1 / 0, name="mine")]

    cheap({"a": image(1)}, out, metrics=on_real_images(1))
    cheap({"a": image(1)}, out, metrics=on_real_images(1))
    with refused(out, "metric mine has changed"):
        cheap({"a": image(1)}, out, metrics=on_real_images(2))
    with refused(out, "only on a scored image"):
        cheap({"b": image(2)}, out, metrics=on_real_images(1))


def test_path_steps_may_change_until_a_stored_method_uses_them(photos, out):
    cheap(photos, out)
    cheap(photos, out, methods=["integrated_gradients"], ig_steps=3)
    with refused(out, "ig_steps was 3 and is now 4"):
        cheap(photos, out, ig_steps=4)


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "webp"])
def test_a_figure_saved_in_another_format_is_no_image(photos, out, suffix):
    cheap(photos, out).figure().savefig(photos / f"figure.{suffix}", dpi=30)
    paint(photos, {f"photo.{suffix}": 7})
    assert cheap(photos, out).to_frame().image.tolist() == [*NAMES, f"photo.{suffix}"]


def test_numbered_classes_can_be_named_later(photos, out):
    cheap(photos, out, limit=1, targets=[2, 2, 2])
    for _ in range(2):
        rows = cheap(photos, out, targets=["c"] * 3, labels=list("abcd")).to_frame()
        assert rows.target_label.tolist() == rows.truth_label.tolist() == ["c"] * 3


def above(share):
    return lambda values: values * (values.abs() > share * values.abs().max())


@pytest.mark.parametrize("edit", [above(0.11), lambda v: above(0.1)(v).abs(), lambda v: above(0.1)(v).relu()])
def test_an_ordinary_edit_shows_on_the_probe(photos, out, edit):
    def method(finish):
        return Method(lambda model, inputs, targets: finish(own_gradient(model, inputs, targets)), name="mine")

    cheap(photos, out, methods=[method(above(0.1))], limit=1)
    with refused(out, "mine has changed"):
        cheap(photos, out, methods=[method(edit)])
