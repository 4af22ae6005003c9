"""Whatever happens to a folder of images between runs, the study ends with a fresh run's rows."""

import functools
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from tests.study_support import assert_pandas_reads_whole_rows, contents, killed_at, paint, tiny
from tests.support import cnn
from xai_widgets import InputError, Study

METHODS, METRICS = ["gradient", "grad_cam"], ["sparseness", "infidelity"]
VALUES = {"sparseness": "sparseness", "infidelity": "explained"}
NAMES = st.sampled_from(["a.png", "b.png", "c.png", "sub/a.png"])
PICTURES = range(6)  # few, so that copies occur
MODEL = cnn()


@functools.cache
def fresh_rows():
    """By picture and method."""
    with tempfile.TemporaryDirectory() as folder:
        photos = paint(Path(folder), {f"{seed}.png": seed for seed in PICTURES})
        rows = tiny(photos, photos / "out", MODEL, methods=METHODS, metrics=METRICS).to_frame()
    return {(int(row["image"][0]), row["method"]): row for row in rows.to_dict("records")}


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp())
        self.photos, self.out = self.scratch / "photos", self.scratch / "out"
        self.files, self.methods, self.metrics = {}, METHODS[:1], METRICS[:1]
        self.has_moved = False

    def run(self, **more):
        """False after a refusal, which only a move can cause, and which changes nothing."""
        before, scored = contents(self.out), self.scored()
        try:
            tiny(self.photos, self.out, MODEL, methods=self.methods, metrics=self.metrics, **more)
        except InputError:
            assert self.has_moved
            assert contents(self.out) == before
            return False
        edited = {digest for path, digest in scored if Path(path).exists() or more.get("overwrite")}
        assert {digest for _, digest in scored} - edited <= {digest for _, digest in self.scored()}
        return True

    def scored(self):
        if not (self.out / "manifest.json").exists():
            return set()
        return set(Study.open(self.out).to_frame()[["path", "digest"]].itertuples(index=False))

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
        old = sorted(self.files)[place % len(self.files)]
        (self.photos / name).parent.mkdir(exist_ok=True)
        (self.photos / old).replace(self.photos / name)
        self.files[name] = self.files.pop(old)

    @precondition(lambda self: len(self.files) > 1)
    @rule(place=st.integers(0, 3))
    def delete(self, place):
        name = sorted(self.files)[place % len(self.files)]
        (self.photos / name).unlink()
        del self.files[name]

    @rule()
    def move_the_folder(self):
        self.photos, self.has_moved = self.photos.rename(f"{self.photos}+"), True

    @rule(by_a_method=st.booleans())
    def grow(self, by_a_method):
        self.methods, self.metrics = (METHODS, self.metrics) if by_a_method else (self.methods, METRICS)

    @rule(part=st.integers(0, 1))
    def run_a_shard(self, part):
        self.run(shard=f"{part}/2")

    @rule(step=st.integers(0, 4))
    def run_and_be_killed(self, step):
        killed_at(step, self.run)

    @rule()
    def resume(self):
        assert self.run() or self.run(overwrite=True)
        study = Study.open(self.out)
        rows, summary = study.to_frame(), study.summary()
        for name, picture in self.files.items():
            own = rows[rows.path == str(self.photos / name)]
            assert own.method.tolist() == sorted(self.methods)
            for row in own.to_dict("records"):
                wanted = fresh_rows()[picture, row["method"]]
                assert all(row[key] == wanted[key] for key in ("digest", "seed", "target"))
                for column in map(VALUES.get, self.metrics):
                    assert row[column] == pytest.approx(wanted[column], rel=1e-3, abs=1e-5)
        assert summary.table.images.max() <= rows.digest.nunique() == summary.table.sparseness_images.max()
        assert "Unfinished" not in summary.status
        assert_pandas_reads_whole_rows(study, self.out)

    def teardown(self):
        try:
            if self.files:
                self.resume()
        finally:
            shutil.rmtree(self.scratch)


TestFolder = Folder.TestCase
TestFolder.settings = settings(max_examples=5, stateful_step_count=10)
