"""A program written against the second release runs with the upgrade steps, and gets that release's numbers."""

import json
import math

import pytest

from tests import release_2_program
from tests.test_release import FIXTURES, differences

RELEASED = json.loads((FIXTURES / "release-2.json").read_text())


def gains_differ(now, then):
    """Each is a mean with its 95% interval. One and a half of their joint reach is three standard errors."""
    return abs(now[0] - then[0]) > 1.5 * math.hypot(now[2] - now[0], then[2] - then[0])


@pytest.mark.parametrize("part", release_2_program.PARTS, ids=lambda part: part.__name__)
def test_the_released_program_gets_the_released_numbers(part, tmp_path):
    got, wanted = release_2_program.outcome(part, tmp_path), dict(RELEASED[part.__name__])
    for case in ("zero", "blur") if part is release_2_program.removal else ():
        for method, gain in wanted[case]["gain"].items():
            assert not gains_differ(got[case]["gain"][method], gain), (case, method)
        wanted[case] = {"draws": wanted[case]["draws"]}
    assert list(differences(got, wanted)) == []


def test_without_its_upgrade_step_the_removal_gain_is_another(tmp_path, monkeypatch):
    monkeypatch.setattr(release_2_program, "upgrade", lambda **step: {})
    case, got = next(release_2_program.removal(tmp_path))
    assert all(gains_differ(got["gain"][name], gain) for name, gain in RELEASED["removal"][case]["gain"].items())
