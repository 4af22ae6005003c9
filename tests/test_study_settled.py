"""Studies that stop once ★ is settled, and what a dry run expects."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.browser.hosts import ROOT
from tests.study_support import Killed, album, assert_cells_kept, cheap, contents, refused, tiny, watched
from tests.support import Wired, image
from tests.test_study_summary import summary_of
from xai_widgets import InputError, Method, Study, compare
from xai_widgets.cli import main
from xai_widgets.metrics.removal.race import judge, looks
from xai_widgets.study.inputs.items import stable_number
from xai_widgets.study.run import runner
from xai_widgets.study.store import folder


def finder():
    """A model that counts the pixels near white."""

    def forward(net, x):
        found = (1 - 4 * (x - 1).abs()).relu().sum((1, 2, 3)) - 8
        return torch.stack([-found, found], 1)

    return Wired(forward)


def picture(seed):
    """Grey, with a bright spot beside stripes that mislead an edge detector."""
    x = 0.35 + 0.02 * image(seed, (1, 16, 16))
    x[:, 9:] += 0.7 * (torch.arange(16) % 4 < 2) - 0.45
    x[:, 2:6, seed % 12 : seed % 12 + 4] += 0.6
    return x


def bright(model, inputs, targets):
    return (inputs - 0.7).relu()


def dark(model, inputs, targets):
    return (0.7 - inputs).relu()


IMAGES = {f"p{index:02d}": picture(index) for index in range(40)}
ORDER = sorted(IMAGES, key=lambda name: stable_number(0, name))
METHODS = [Method(bright, kind="relevance"), Method(dark, kind="relevance")]


def spots(out, images=IMAGES, models=None, **options):
    options = {"methods": METHODS, "metrics": ["removal"], "target": 1, "removal_samples": 4} | options
    return compare(models or {"a": finder()}, images, out=out, progress=False, **options)


def images_of(study, model="a"):
    return set(study.to_frame().query("model == @model").image)


def test_it_stops_at_the_first_look_that_the_rule_settles_and_can_go_on(tmp_path):
    study = spots(out := tmp_path / "out", until="settled")
    summary, before, rows = study.summary(), contents(out), study.to_frame()
    assert (summary.settled, summary.verdict.best) == (True, "bright")
    assert "This is settled" in repr(summary)
    assert "Unfinished" not in summary.status
    with watched() as cells:
        spots(out, until="settled")
    assert not cells
    assert contents(out) == before

    with watched() as cells:
        whole = spots(out).to_frame()
    assert {name for name, *_ in cells} == IMAGES.keys() - set(rows.image)
    assert_cells_kept(rows, whole)

    def is_settled(count):
        gains = whole.pivot(index="image", columns="method", values="removal_gain").loc[ORDER[:count]]
        levels = whole.groupby("image").first().loc[ORDER[:count]]
        controls = {name: levels[f"removal_{name}"].to_numpy() for name in ("edges", "centre", "chance")}
        return judge({name: own.to_numpy() for name, own in gains.items()}, controls, 2).is_settled

    assert set(rows.image) == set(ORDER[: next(filter(is_settled, looks()))]) < IMAGES.keys()


def test_copies_broken_images_and_those_that_the_test_cannot_see_do_not_count(tmp_path):
    images = IMAGES | dict.fromkeys(ORDER[1:3], IMAGES[ORDER[0]]) | {ORDER[3]: torch.full((1, 16, 16), torch.nan)}
    images |= {name: 0.98 + 0.02 * image(seed, (1, 16, 16)) for seed, name in enumerate(ORDER[4:6])}
    study = spots(tmp_path / "out", images, until="settled")
    assert study.summary().settled
    assert study.to_frame().groupby("image").removal_blind.first().count() == 2
    assert images_of(study) in [set(ORDER[: 5 + look]) for look in (8, 11, 15, 20)]


def test_a_settled_model_takes_no_more_images_while_another_goes_on(tmp_path):
    alone = spots(tmp_path / "out", until="settled")
    count = len(images_of(alone))
    few, models = {name: IMAGES[name] for name in ORDER[:3]}, {"a": finder(), "b": finder()}
    assert "not settled on b" in spots(tmp_path / "out", few, models).summary().verdict.text
    with watched() as cells:
        both = spots(tmp_path / "out", models=models, until="settled")
    assert len(cells) == (count - 3) * len(METHODS)
    assert images_of(both, "a") == images_of(both, "b")
    assert both.summary().settled


def test_a_new_method_is_scored_on_every_image_that_is_in(tmp_path):
    spots(tmp_path / "out", limit=25, methods=METHODS[:1])
    summary = spots(tmp_path / "out", until="settled").summary()
    assert summary.settled
    assert summary.table.images.tolist() == [25, 25]
    assert "Unfinished" not in summary.status


def test_an_interrupted_run_in_the_order_of_the_folder_is_no_sample(tmp_path, monkeypatch):
    compute, out = runner.compute, tmp_path / "out"

    def mortal(bench, task, *tick):
        if task.requests[0].image.name == "p24":
            raise Killed
        return compute(bench, task, *tick)

    monkeypatch.setattr(runner, "compute", mortal)
    with pytest.raises(Killed):
        spots(out, batch_size=2)
    monkeypatch.undo()
    assert not images_of(Study.open(out)) >= set(ORDER[:8])
    assert (Study.open(out).summary().verdict.best, Study.open(out).summary().settled) == ("bright", False)
    study = spots(out, until="settled")
    assert set(ORDER[:8]) <= images_of(study) < IMAGES.keys()
    assert study.summary().settled
    assert "Unfinished" not in study.summary().status


def test_images_that_run_out_leave_it_unsettled_but_finished(tmp_path):
    summary = spots(tmp_path / "out", until="settled", limit=6).summary()
    assert summary.settled is False
    assert "not settled" in summary.verdict.text
    assert summary.status.startswith("6 of 6")


def test_being_settled_never_contradicts_the_advice():
    generator, seen = np.random.default_rng(0), set()
    for _ in range(30):
        means = {"a": generator.choice([0, 0.02, 0.3, 0.32, 0.5], 3)}
        levels = {"edges": generator.choice([0, 3, 6]), "chance": generator.choice([0, 0.2, 6])}
        summary = summary_of(means, int(generator.choice([6, 12, 60])), **levels)[1]
        assert ("This is settled" in summary.verdict.text) == summary.settled
        assert ("not settled" in summary.verdict.text) != summary.settled
        assert not (summary.settled and "more images" in summary.advice)
        seen.add((summary.settled, summary.verdict.best is None))
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": ["sparseness"]}, "Add 'removal' to metrics"),
        ({"shard": "0/2"}, "Leave out shard or until"),
        ({"until": True}, "settled"),
    ],
)
def test_what_cannot_settle_is_refused(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        spots(tmp_path / "out", **{"until": "settled"} | options)
    assert not (tmp_path / "out").exists()


def test_without_the_removal_test_nothing_is_said(tmp_path):
    summary = cheap(album(tmp_path / "in"), tmp_path / "out").summary()
    assert summary.settled is None
    assert "settled" not in repr(summary)


ON_RAY = """
import sys
from tests.test_study_settled import IMAGES, ORDER, spots
from xai_widgets.study.run.ray import runner

pools, pool = [], runner._Pool
runner._Pool = lambda *arguments: pools.append(1) or pool(*arguments)
for _ in range(2):
    spots(sys.argv[1], IMAGES | {ORDER[1]: IMAGES[ORDER[0]]}, until="settled", engine="ray", workers=1)
assert pools == [1]
"""


@pytest.mark.slow
def test_ray_starts_once_and_stops_where_a_local_run_does(tmp_path):
    command = [sys.executable, "-c", ON_RAY, tmp_path / "ray"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-3000:]
    local = spots(tmp_path / "local", IMAGES | {ORDER[1]: IMAGES[ORDER[0]]}, until="settled")
    assert images_of(Study.open(tmp_path / "ray")) == images_of(local) > set(ORDER[:8])


@pytest.mark.parametrize(("images", "seconds"), [(70, 1e9), (12, 1e-9)])
def test_a_dry_run_expects_the_size_that_the_study_gets(tmp_path, monkeypatch, images, seconds):
    """With full shards, and with a model so slow that each task ends one."""
    monkeypatch.setattr(folder, "_FLUSH_SECONDS", seconds)
    photos, out = album(tmp_path / "in", images), tmp_path / "out"
    options = {"methods": ["gradient", "grad_cam", "gbp"], "metrics": ["removal", "sparseness"]}
    expected = tiny(photos, out, dry_run=True, **options)
    assert not out.exists()
    assert "--until settled" in repr(expected)
    assert len(tiny(photos, out, **options).to_frame()) == expected.rows
    assert expected.bytes == pytest.approx(sum(map(len, contents(out).values())), rel=0.4)
    assert tiny(photos, out, dry_run=True, **options).bytes == 0


def test_the_command_line_takes_until(tmp_path, capsys):
    command = ["compare", "--model", "tests.support:cnn", "--images", str(album(tmp_path / "in"))]
    assert main([*command, "--out", str(tmp_path / "out"), "--until", "settled", "--shard", "0/2"]) == 2
    assert "Leave out shard or until" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*never ran the model")
@pytest.mark.parametrize(("unseen", "is_starred"), [(2, True), (9, False)])
def test_a_paper_stars_nobody_where_the_test_cannot_see_most_images(tmp_path, unseen, is_starred):
    images = {name: IMAGES[name] for name in ORDER[:8]}
    images |= {f"pale{seed}": 0.9 + 0.1 * picture(seed) for seed in range(unseen)}
    study = spots(tmp_path / "out", images)
    text = study.save(tmp_path / "table.tex", style="paper").read_text()
    assert study.paired("bright").t_p.item() < 0.01
    assert (r"\rlap{$^{*}$}" in text) == is_starred
    assert f"cannot see the evidence on {unseen} of {8 + unseen} images" in text


def test_a_refusal_names_recompute_only_where_that_is_a_way_on(tmp_path):
    photos, out = album(tmp_path / "in"), tmp_path / "out"
    tiny(photos, out, methods=["ig"], metrics=["removal"])
    with refused(out, r"recompute=\['removal'\] \(--recompute removal\)"):
        tiny(photos, out, fill="black")
    with refused(out, "--recompute integrated_gradients removal"):
        tiny(photos, out, fill="black", ig_steps=3, recompute="removal")
    with refused(out, "Restore that, or choose"):
        tiny(photos, out, fill="black", seed=1)
    assert len(tiny(photos, out, fill="black", ig_steps=3, recompute=["integrated_gradients", "removal"]).to_frame())
