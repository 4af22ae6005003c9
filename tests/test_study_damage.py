"""Damaged and foreign shards are found on opening, and resuming repairs the study."""

import errno
import os
import re
import shutil

import filelock
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.study_support import album, assert_cells_kept, assert_pandas_reads_whole_rows, cheap, paint, refused
from tests.test_exports import FIXTURES
from xai_widgets import InputError, Study

TWO = {"methods": ["gradient", "grad_cam"]}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for limit in (2, 3):  # two shards
        cheap(album(folder / "photos"), folder / "out", limit=limit, **TWO)
    cheap(paint(folder / "others", {"x.png": 9}), folder / "other", **TWO)
    return folder


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished / "out", tmp_path / "out")


def first_shard(out):
    return min((out / "rows").iterdir())


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]


def harmed(shard, harm, stranger):
    """Gives the file at fault."""
    if harm in ("a stranger", "a stranger, saved again"):
        shard = shard.with_name(stranger.name)
        shutil.copy(stranger, shard)
    if harm == "a version 1 stranger":
        old = first_shard(FIXTURES / "study-v1")
        shutil.copy(old, shard := shard.with_name(old.name))
    if harm == "another table":
        pd.DataFrame({"model": ["a"], "price": [1]}).to_parquet(shard := shard.with_name("prices.parquet"))
    if harm.startswith("a missing row"):
        pq.write_table(pq.read_table(shard).slice(1), shard)
    if harm.endswith("saved again"):
        pd.read_parquet(shard).to_parquet(shard)
    if harm == "a flipped bit":
        shard.write_bytes(flipped(shard.read_bytes(), 30))
    if harm == "cut short":
        shard.write_bytes(shard.read_bytes()[:-100])
    return shard


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        ("a flipped bit", "is damaged"),
        ("cut short", "is damaged"),
        ("a missing row", "holds 3 rows"),
        ("a missing row, saved again", "is missing"),
        ("a stranger", "another study"),
        ("a stranger, saved again", "another study"),
        ("a version 1 stranger", "another study"),
        ("another table", "does not hold a study's rows"),
    ],
)
def test_damage_is_named_and_resuming_repairs_it(finished, out, harm, words):
    before = Study.open(out).to_frame()
    shard = harmed(first_shard(out), harm, first_shard(finished / "other"))
    data = shard.read_bytes()
    with refused(out, f"{re.escape(shard.name)}.*{words}.*Resume"):
        Study.open(out)
    with pytest.warns(UserWarning, match="set-aside"):
        repaired = cheap(finished / "photos", out)
    pd.testing.assert_frame_equal(repaired.to_frame(), before)
    assert_pandas_reads_whole_rows(repaired, out)
    assert [path.read_bytes() for path in (out / "set-aside").iterdir()] == [data]


def test_no_flipped_bit_changes_the_rows_silently(out):
    shard, wanted, refusals = first_shard(out), Study.open(out).to_frame(), 0
    data = shard.read_bytes()
    for place in range(0, len(data), len(data) // 40):
        shard.write_bytes(flipped(data, place))
        try:
            assert Study.open(out).to_frame().equals(wanted), place
        except InputError:
            refusals += 1
    assert refusals > 10


def test_a_shard_that_pandas_saved_again_opens_whole(finished, out):
    before = Study.open(out).to_frame()
    harmed(first_shard(out), "saved again", None)
    assert Study.open(out).to_frame().equals(before)
    grown = cheap(finished / "photos", out, methods=["gbp"])
    assert_cells_kept(before, grown.to_frame())
    assert_pandas_reads_whole_rows(grown, out)


def test_a_lost_shard_shows_in_the_status(finished, out):
    first_shard(out).unlink()
    assert "Unfinished: 1 of 3" in Study.open(out).summary().status
    assert len(cheap(finished / "photos", out).to_frame()) == 6


@pytest.mark.parametrize("error", [NotImplementedError(), OSError(errno.ENOLCK, "No locks available")])
def test_a_file_system_without_locks_is_named(finished, out, monkeypatch, error):
    def acquire(*_, **__):
        raise error

    monkeypatch.setattr(filelock.FileLock, "acquire", acquire)
    with refused(out, "(?i)no locks.*local disk"):
        cheap(finished / "photos", out)
    assert len(Study.open(out).to_frame()) == 6


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_without_flock_a_study_runs_or_says_so(finished, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    try:  # which of the two depends on filelock's version
        outcome = cheap(finished / "photos", tmp_path).summary().status
    except InputError as error:
        outcome = str(error)
    assert re.search("3 of 3|file system has no locks", outcome)
