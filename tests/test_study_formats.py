"""Stored studies of each version open whole, and damaged manifests are refused.

`python -m tests.test_study_formats` writes the fixture of the current version.
"""

import copy
import itertools
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.study_support import (
    assert_cells_kept,
    assert_pandas_reads_whole_rows,
    contents,
    killed_at,
    refused,
    watched,
)
from tests.support import cnn, image
from tests.test_exports import FIXTURES
from xai_widgets import Box, InputError, Metric, Study, compare
from xai_widgets.study.store.folder import Store
from xai_widgets.study.study import view_of

IMAGES = {f"image {seed}": image(seed) for seed in range(2)}


def resume(out, images=IMAGES, model=None, **more):
    return compare({"a": model or cnn()}, images, out=out, n_samples=3, ig_steps=4, progress=False, **more)


def peak(attribution):
    return attribution.abs().max()


def write_fixture(out, images=IMAGES, **more):
    metrics = ["infidelity", "sensitivity", "removal", "localisation", Metric(peak, better="lower")]
    masks, truth = dict.fromkeys(images, Box(0, 0, 8, 8)), dict.fromkeys(images, 1)
    return resume(
        out, images, metrics=metrics, masks=masks, truth=truth, removal_samples=2, labels=list("wxyz"), **more
    )


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES / "study-v1", tmp_path / "old")


def test_opening_version_1_changes_nothing(old, tmp_path):
    before, study = contents(old), Study.open(old)
    assert_pandas_reads_whole_rows(study, old)
    assert list(study.summary().verdicts) == ["infidelity"]
    assert len(study.select(sort="explained", limit=1)) == 3
    study.save(tmp_path / "report.md")
    assert contents(old) == before
    assert not (old / ".locks").exists()


def test_version_1_resumes_with_its_own_metrics_and_precision(old):
    with refused(old, "precision was 'full'"):
        resume(old, precision="auto")
    other = cnn()
    other.features[3].stride = (1, 1)
    with refused(old, "other outputs"):
        resume(old, model=other)
    with watched() as cells:
        resume(old, IMAGES | {"new": image(2)})
    assert {(name, metric) for name, _, metric in cells} == {("new", "infidelity"), ("new", "sensitivity")}
    manifest = json.loads((old / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["settings"]["precision"]) == (3, "full")


def test_version_1_knows_from_its_rows_that_no_targets_were_given(old):
    with refused(old, "targets were not given, and now are"):
        resume(old, targets=dict.fromkeys(IMAGES, 1))


def test_version_1_grows_and_a_kill_at_any_step_loses_nothing(old, tmp_path):
    before, more = Study.open(old).to_frame(), {"methods": ["gradient"], "metrics": ["sparseness"], "batch_size": 24}
    for step in itertools.count():
        out = shutil.copytree(old, tmp_path / str(step))
        was_killed = killed_at(step, lambda out=out: resume(out, **more))
        assert_cells_kept(before, Study.open(out).to_frame())
        grown = resume(out, **more)
        assert_cells_kept(before, grown.to_frame())
        assert grown.to_frame()[["explained", "sparseness"]].count().tolist() == [8, 8]
        assert_pandas_reads_whole_rows(grown, out)
        if not was_killed:
            break
    assert step >= 4


@pytest.mark.parametrize("call", [Study.open, resume])
def test_a_migration_by_another_job_meanwhile_is_no_damage(old, monkeypatch, call):
    before, shards = Study.open(old).to_frame(), Store.shards

    def overtaken(store):  # after the manifest was read, and before the rows are
        monkeypatch.setattr(Store, "shards", shards)
        resume(old)
        return shards(store)

    monkeypatch.setattr(Store, "shards", overtaken)
    with watched() as cells:
        assert_cells_kept(before, call(old).to_frame())
    assert (cells, (old / "set-aside").exists()) == ([], False)


def test_a_version_1_row_without_sensitivity_is_mended_by_a_retry(old):
    shard = next((old / "rows").iterdir())
    table = pq.read_table(shard)
    first, *others = table.to_pylist()
    failed = first | {"sensitivity": None, "sensitivity_abs": None, "error": "out of memory"}
    pq.write_table(pa.Table.from_pylist([failed, *others], table.schema), shard)
    rows = resume(old, retry_errors=True).to_frame().set_index(["image", "method"])
    row = rows.loc[first["image"], first["method"]]
    assert (rows.error.count(), row.explained) == (0, first["explained"])
    assert row.sensitivity == pytest.approx(first["sensitivity"], rel=1e-2)


@pytest.mark.parametrize("version", ["study-v2", "study-v3"])
def test_a_later_version_opens_and_resumes(version, tmp_path):
    out = shutil.copytree(FIXTURES / version, tmp_path / "out")
    before, summary = Study.open(out).to_frame(), Study.open(out).summary()
    assert list(summary.verdicts) == ["removal", "infidelity"]
    assert summary.table.peak.tolist() == pytest.approx(before.groupby("method").peak.mean()[summary.table.method])
    assert (set(before.mask_area), set(before.truth_label)) == ({0.25}, {"x"})
    with watched() as cells:
        resumed = write_fixture(out, IMAGES | {"new": image(2)})
    assert {name for name, *_ in cells} == {"new"}
    assert_cells_kept(before, resumed.to_frame(), but=())


def test_version_2_keeps_its_fill_and_says_so_until_removal_is_computed_again(tmp_path):
    out = shutil.copytree(FIXTURES / "study-v2", tmp_path / "out")
    more, advice = IMAGES | {"new": image(2) + 1}, "fill='median' and recompute=['removal']"
    assert advice in repr(Study.open(out).summary())
    with refused(out, "fill was 'zero' and is now 'median'"):
        write_fixture(out, fill="median")

    def gains(study):
        return study.to_frame().query("image == 'new'").removal_gain.tolist()

    resumed = write_fixture(out, more)
    assert advice in repr(resumed.summary())
    assert gains(resumed) == pytest.approx(gains(write_fixture(tmp_path / "zero", more, fill="zero")), rel=1e-3)
    again = write_fixture(out, more, fill="median", recompute=["removal"])
    fresh = write_fixture(tmp_path / "median", more)
    assert again.to_frame().removal_gain.tolist() == pytest.approx(fresh.to_frame().removal_gain.tolist(), rel=1e-3)
    assert advice not in repr(write_fixture(out, more).summary())


def test_the_figure_and_the_papers_caption_name_the_fill_the_baseline_and_the_layer(tmp_path):
    study = resume(tmp_path / "out", fill="blur", removal_samples=2)
    figure = " ".join(text.get_text() for text in study.figure().texts)
    for text in (figure, study.save(tmp_path / "table.tex", style="paper").read_text()):
        assert all(words in text for words in ("blur fill", "zero baseline", "CAMs at features")), text


def _places(value, path=()):
    """The first entry of each list or group of like entries, and every key of a record."""
    own = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    is_group = isinstance(value, list) or path in (("methods",), ("metrics",), ("versions",))
    for key, inner in itertools.islice(own, 1 if is_group else None):
        yield (*path, key)
        yield from _places(inner, (*path, key))


@pytest.mark.parametrize("version", ["study-v1", "study-v2", "study-v3"])
def test_a_manifest_with_a_missing_or_wrong_entry_opens_or_is_refused(version, tmp_path):
    out = shutil.copytree(FIXTURES / version, tmp_path / "out")
    sound, refusals = json.loads((out / "manifest.json").read_text()), 0
    for (*parents, key), wrong in itertools.product(_places(sound), (..., None, [[1]])):
        parent = manifest = copy.deepcopy(sound)
        for step in parents:
            parent = parent[step]
        parent.pop(key) if wrong is ... else parent.__setitem__(key, wrong)
        (out / "manifest.json").write_text(json.dumps(manifest))
        try:
            assert view_of(Study.open(out)).methods_paragraph()
        except InputError:
            refusals += 1
    assert refusals > 50


@pytest.mark.parametrize("text", ["", "[]", "{}", "[" * 200_000, '{"format": "xai-widgets-study"', "\0" * 99], ids=len)
def test_an_unreadable_manifest_is_named(old, text):
    (old / "manifest.json").write_text(text)
    for call in (Study.open, resume):
        with refused(old, r"manifest\.json is damaged"):
            call(old)


def test_an_oversized_manifest_is_not_read(old):
    with (old / "manifest.json").open("ab") as file:
        file.truncate(2**27)
    with pytest.raises(InputError, match="over 64 MB"):
        Study.open(old)


if __name__ == "__main__":
    shutil.rmtree(FIXTURES / "study-v3", ignore_errors=True)
    write_fixture(FIXTURES / "study-v3")
    shutil.rmtree(FIXTURES / "study-v3/.locks")
