import base64
import json
import tracemalloc
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import cnn, image, run
from xai_widgets import InputError, Result, evaluate

FIXTURES = Path(__file__).parent / "fixtures"


def document(version):
    return json.loads((FIXTURES / f"result-v{version}.json").read_text(encoding="utf-8"))


def opened(content, folder):
    (folder / "a.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return Result.open(folder / "a.json")


def test_version_1_has_its_two_metrics_and_keeps_every_value_when_saved_again(tmp_path):
    old, result = document(1), Result.open(FIXTURES / "result-v1.json")
    assert (result.settings.metrics, result.settings.precision) == (("infidelity", "sensitivity"), "full")
    assert result.scores["grad_cam"].removal_gain is None
    assert list(result.verdicts) == ["infidelity"]
    assert "Selvaraju et al. (2017)" in result.save(tmp_path / "a.md").read_text()
    again = Result.open(result.save(tmp_path / "a.json"))
    for name, numbers in old["scores"].items():
        assert json.loads(json.dumps({key: getattr(again.scores[name], key) for key in numbers})) == numbers
    assert {name: score.explained for name, score in again.controls.items()} == {
        name: numbers["explained"] for name, numbers in old["controls"].items()
    }
    assert (again.ceiling, again.estimator, list(again.notes)) == (old["ceiling"], old["estimator"], old["notes"])
    assert {"best": again.verdict.best, "text": again.verdict.text} == old["verdict"]
    assert again.input.equal(result.input)


def test_version_2_opens_whole_with_its_baseline_as_the_fill(tmp_path):
    old, stored = document(2), Result.open(FIXTURES / "result-v2.json")
    assert stored.settings.fill == old["settings"]["baseline"] == "zero"
    new = json.loads(stored.save(tmp_path / "a.json").read_bytes())
    assert new["format_version"] == 3
    assert {name: one["cells"] for name, one in new["scores"].items()} == {
        name: {key: cell | {"dropped": 0} for key, cell in one["cells"].items()} for name, one in old["scores"].items()
    }
    assert all(verdict.items() <= new["verdicts"][name].items() for name, verdict in old["verdicts"].items())
    assert stored.verdict is stored.verdicts["removal"]
    old["verdicts"]["removal"]["best"] = "integrated_gradients"
    assert "filled with its baseline, which favours it" in opened(old, tmp_path).advice


def test_version_2_repeats():
    stored = Result.open(FIXTURES / "result-v2.json")
    assert stored.scores["grad_cam"].tallest == pytest.approx(float(stored.attributions["grad_cam"].max()))
    settings = stored.settings.changed(metrics=stored.settings.metrics[:-1], removal_samples=100)
    for name, score in evaluate(cnn(), stored.input, **settings).scores.items():
        cells = dict(stored.scores[name].cells)
        low, high = cells.pop("removal_gain").interval  # its draws were not mirrored, and have the same expectation
        assert low < score.removal_gain < high
        for key in cells.keys() & score.cells.keys():
            assert score.cells[key].value == pytest.approx(cells[key].value, rel=1e-2, abs=1e-4), key


def test_version_3_opens_and_repeats():
    stored = Result.open(FIXTURES / "result-v3.json")
    assert (stored.settings.fill, list(stored.scores)) == ("blur", ["grad_cam", "integrated_gradients@black"])
    again = evaluate(cnn(), stored.input, **stored.settings)
    for name, score in stored.scores.items():
        wanted = {key: cell.value for key, cell in score.cells.items() if cell.value is not None}
        assert {key: getattr(again.scores[name], key) for key in wanted} == pytest.approx(wanted, rel=1e-2, abs=1e-4)


def test_a_tensor_as_the_fill_is_stored(tmp_path):
    fill = image(3)
    stored = Result.open(run(fill=fill, metrics="removal").save(tmp_path / "a.json"))
    assert stored.settings.fill.equal(fill)
    assert stored.settings.baseline == "zero"


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_array_is_not_inflated_past_its_shape(version, tmp_path):
    bomb = document(version)
    bomb["arrays"]["input"]["data"] = base64.b64encode(zlib.compress(bytes(2**26))).decode()
    tracemalloc.start()
    with pytest.raises(InputError, match="does not hold"):
        opened(bomb, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**23


def test_a_huge_shape_deep_nesting_and_a_large_foreign_file_are_refused(tmp_path):
    huge = document(2)
    huge["arrays"]["attributions"] = {}
    for name in ("input", "baseline"):
        huge["arrays"][name]["shape"][0] = 10**9
    for content, words in ((huge, "over the limit"), ("[" * 10**5, "not a whole"), (" " * 2**26, "of another kind")):
        with pytest.raises(InputError, match=words):
            opened(content, tmp_path)


def test_a_missing_cell_is_not_read_as_an_empty_one(tmp_path):
    damaged = document(2)
    del damaged["scores"]["grad_cam"]["cells"]["explained"]
    with pytest.raises(InputError, match="scores do not fit"):
        opened(damaged, tmp_path)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@settings(max_examples=150)
@given(data=st.data(), version=st.sampled_from([1, 2, 3]), junk=st.sampled_from(["gone", None, "x", -1, 1e308, [], {}]))
def test_a_damaged_file_is_refused_or_usable(data, version, junk, tmp_path):
    damaged = parent = document(version)
    *path, last = data.draw(st.sampled_from(list(places(damaged))[1:]))
    for key in path:
        parent = parent[key]
    if junk == "gone":
        del parent[last]
    else:
        parent[last] = junk
    try:
        result = opened(damaged, tmp_path)
    except InputError:
        return
    assert repr(result)
    assert len(result.to_frame()) == len(result.scores)
