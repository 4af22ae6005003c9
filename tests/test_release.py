"""A program written against the first release still runs, and gets that release's numbers."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests import release_program
from xai_widgets.settings import DECLARED

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "release-0.1.0.json").read_text())
FULL = {"precision": "full"} if "precision" in DECLARED else {}


def differences(got, wanted, where=""):
    """Where `got` departs from `wanted` by more than rounding. New keys and columns are no departure."""
    if isinstance(wanted, dict) and isinstance(got, dict):
        for key, value in wanted.items():
            yield from differences(got.get(key, "missing"), value, f"{where}/{key}")
    elif isinstance(wanted, list) and isinstance(got, list) and len(got) == len(wanted):
        for index, pair in enumerate(zip(got, wanted, strict=True)):
            yield from differences(*pair, f"{where}/{index}")
    elif got != (pytest.approx(wanted, rel=1e-3, abs=_floor(where)) if isinstance(wanted, float) else wanted):
        yield f"{where} is {got!r}, and was {wanted!r}"


def _floor(where):
    """A share of 1 rounds absolutely, and so does a difference of float32 logits. An infidelity is its square."""
    return 1e-8 if "infidelity" in where else 1e-5


@pytest.mark.parametrize("part", release_program.PARTS, ids=lambda part: part.__name__)
def test_the_released_program_gets_the_released_numbers(part, tmp_path):
    assert list(differences(release_program.outcome(part, tmp_path, **FULL), RELEASED[part.__name__])) == []


def test_a_changed_number_or_a_lost_column_is_noticed():
    wanted = {"explained": [0.5], "best": "a"}
    assert not list(differences({"explained": [0.50001], "best": "a", "new": 1}, wanted))
    assert len(list(differences({"explained": [0.502]}, wanted))) == 2


def test_an_npz_keeps_the_keys_and_arrays_of_version_1(tmp_path):
    with (
        np.load(FIXTURES / "maps-v1.npz") as old,
        np.load(release_program.saved(**FULL).save(tmp_path / "a.npz")) as new,
    ):
        assert old["_format_version"] == 1
        for name in set(old) - {"_format_version"}:
            assert new[name].dtype == old[name].dtype
            np.testing.assert_allclose(new[name], old[name], rtol=1e-3, atol=1e-6, err_msg=name)
