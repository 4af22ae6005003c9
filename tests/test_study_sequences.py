"""Whatever happens between runs, no score is lost, and the study ends with a fresh run's rows."""

import functools
import shutil
import tempfile
import warnings
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.study_support import assert_pandas_reads_whole_rows, contents, killed_at, paint, powered, square_mask, tiny
from tests.support import cnn
from xai_widgets import InputError, Study
from xai_widgets.study.inputs.items import file_digest

METRICS = ["sparseness", "infidelity"]
VALUES = {"sparseness": "sparseness", "infidelity": "explained", "localisation": "mass_in_mask"}
NAMES = st.sampled_from(["a.png", "b.png", "c.png", "sub/a.png"])
PICTURES = range(6)  # few, so that copies occur
MODEL = cnn()


@functools.cache
def fresh_rows(power):
    """By picture and method."""
    with tempfile.TemporaryDirectory() as folder:
        photos = paint(Path(folder), {f"{seed}.png": seed for seed in PICTURES})
        rows = tiny(photos, photos / "out", MODEL, methods=[powered(power), "grad_cam"], metrics=METRICS).to_frame()
    return {(int(row["image"][0]), row["method"]): row for row in rows.to_dict("records")}


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp())
        self.photos, self.out = self.scratch / "photos", self.scratch / "out"
        self.files, self.ours, self.metrics = {}, [], METRICS[:1]
        self.power, self.has_moved, self.has_other_code = 1, False, False

    def run(self, mine=None, **more):
        """False after a refusal, which only a move or a change of code can cause, and which changes nothing."""
        before, at_stake = contents(self.out), self.cells(lambda row: not self.is_replaced(row, more.get("overwrite")))
        methods = [mine or powered(self.power), *self.ours]
        try:
            with warnings.catch_warnings(action="ignore"):
                tiny(self.photos, self.out, MODEL, methods=methods, metrics=self.metrics, **more)
        except InputError:
            assert self.has_moved or self.has_other_code
            assert contents(self.out) == before
            return False
        finally:  # also after a kill
            assert at_stake <= self.cells()
        return True

    def is_replaced(self, row, overwrite):
        """Whether another picture has taken its place."""
        now = file_digest(Path(row["path"])) or (self.has_moved and file_digest(self.photos / row["image"]))
        return overwrite or (now and now != row["digest"])

    def cells(self, wanted=lambda row: True):
        """The picture, method and column of each stored score."""
        if not (self.out / "manifest.json").exists():
            return set()
        rows = filter(wanted, Study.open(self.out).to_frame().to_dict("records"))
        scores = ((row, column, row.get(column)) for row in rows for column in VALUES.values())
        return {(row["digest"], row["method"], column) for row, column, score in scores if score == score is not None}

    @initialize(files=st.dictionaries(NAMES, st.sampled_from(PICTURES), min_size=2))
    def start(self, files):
        self.files = dict(files)
        paint(self.photos, files)
        self.run()

    @rule(name=NAMES, picture=st.sampled_from(PICTURES))
    def add_or_edit(self, name, picture):
        self.files[name] = picture
        paint(self.photos, {name: picture})

    @rule(place=st.integers(0, 3), name=NAMES)
    def rename(self, place, name):
        old = self.name_at(place)
        (self.photos / name).parent.mkdir(exist_ok=True)
        (self.photos / old).replace(self.photos / name)
        self.files[name] = self.files.pop(old)

    def name_at(self, place):
        return sorted(self.files)[place % len(self.files)]

    @precondition(lambda self: len(self.files) > 1)
    @rule(place=st.integers(0, 3))
    def delete(self, place):
        (self.photos / (name := self.name_at(place))).unlink()
        del self.files[name]

    @rule()
    def move_the_folder(self):
        self.photos, self.has_moved = self.photos.rename(f"{self.photos}+"), True

    @rule(by_a_method=st.booleans())
    def grow(self, by_a_method):
        self.ours, self.metrics = (["grad_cam"], self.metrics) if by_a_method else (self.ours, METRICS)

    @rule(place=st.integers(0, 3), side=st.sampled_from([4, 8]))
    def give_one_image_a_mask(self, place, side):
        name, metrics = self.name_at(place), self.metrics
        self.metrics = [*metrics, "localisation"]
        if self.run(masks={name: square_mask(self.scratch / f"mask-{side}.png", side)}):
            rows = Study.open(self.out).to_frame()
            assert set(rows.mask_area[rows.path == str(self.photos / name)]) == {side**2 / 256}
        self.metrics = metrics

    @rule(power=st.integers(1, 3), limit=st.sampled_from([None, 1]), step=st.sampled_from([0, 1, 2, 99]))
    def recompute_the_method(self, power, limit, step):
        self.power, self.has_other_code = power, True
        killed_at(step, lambda: self.recompute(limit=limit))

    def recompute(self, **more):
        has_run = self.run(recompute="mine", **more)
        self.has_other_code = not has_run
        return has_run

    @rule(sound_calls=st.sampled_from([0, 8, 12]))
    def recompute_a_method_that_raises(self, sound_calls):
        self.has_other_code = True
        self.run(powered(self.power + 1, sound_calls), recompute="mine")

    @rule()
    def recompute_a_metric(self):
        self.run(recompute="sparseness")

    @rule(a_method=st.booleans())
    def drop(self, a_method):
        study, before = Study.open(self.out), self.cells()
        if a_method and "grad_cam" in set(study.to_frame().method):
            study.drop(methods="grad_cam")
            self.ours = []
            assert self.cells() == {cell for cell in before if cell[1] != "grad_cam"}
        elif not a_method and "explained" in study.to_frame():
            study.drop(metrics="infidelity")
            self.metrics = METRICS[:1]
            assert self.cells() == {cell for cell in before if cell[2] != "explained"}

    @rule(part=st.integers(0, 1))
    def run_a_shard(self, part):
        self.run(shard=f"{part}/2")

    @rule(step=st.integers(0, 4))
    def run_and_be_killed(self, step):
        killed_at(step, self.run)

    @rule()
    def resume(self):
        run = self.recompute if self.has_other_code else self.run
        assert run(retry_errors=True) or run(retry_errors=True, overwrite=True)
        study = Study.open(self.out)
        rows, summary = study.to_frame(), study.summary()
        for name, picture in self.files.items():
            own = rows[rows.path == str(self.photos / name)]
            assert own.method.tolist() == [*self.ours, "mine"]
            for row in own.to_dict("records"):
                wanted = fresh_rows(self.power)[picture, row["method"]]
                assert all(row[key] == wanted[key] for key in ("digest", "seed", "target"))
                for column in map(VALUES.get, self.metrics):
                    assert row[column] == pytest.approx(wanted[column], rel=1e-3, abs=1e-5)
        assert len(set(self.files.values())) <= summary.table.sparseness_images.max() <= rows.digest.nunique()
        assert "Unfinished" not in summary.status
        assert_pandas_reads_whole_rows(study, self.out)

    def teardown(self):
        try:
            if self.files:
                self.resume()
        finally:
            shutil.rmtree(self.scratch)


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=8, stateful_step_count=12)
