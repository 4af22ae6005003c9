"""Real Ray clusters, on loopback. Each driver is a process of its own, since Ray reads its switches at import."""

import os
import subprocess
import sys

import pytest

from tests.browser.hosts import ROOT
from tests.test_study import assert_no_duplicates, assert_same_rows, fill, study
from xai_widgets import Study
from xai_widgets.study.run.ray.cluster import connected, loopback_environment

pytestmark = pytest.mark.slow
MODEL_FILE = """
import os, pathlib, signal, sys
import torch
from xai_widgets import Method

class Net(torch.nn.Sequential):
    pass

def build():
    return Net(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(784, 3)).eval()

def echo(model, inputs, targets):
    folder = pathlib.Path({folder!r})
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        assert os.environ["HOME"] == {home!r}
        with open(folder / "calls", "a") as calls:
            calls.write(sys.modules["ray"].get_runtime_context().get_node_id() + "\\n")
        nodes = (folder / "calls").read_text().split()
        if len(set(nodes)) < {nodes}:
            __import__("time").sleep(0.5)
        elif len(nodes) > 8 and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
    return inputs

method = Method(echo, kind="relevance")
"""
METRIC_FILE = """
from xai_widgets import Metric

def _largest(values):
    return values.abs().max()

def peak(attribution):
    return _largest(attribution)

metric = Metric(peak, better="lower")
"""
TWO_NODES = """
import sys
from ray.cluster_utils import Cluster
from xai_widgets.cli import main

cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
    assert cluster.address.startswith("127.0.0.1:")
    code = main([*sys.argv[1:], "--ray", cluster.address])
finally:
    cluster.shutdown()
sys.exit(code)
"""


@pytest.mark.parametrize("nodes", [1, 2])
def test_rows_equal_the_local_runs_though_a_worker_is_killed(tmp_path, nodes):
    from xai_widgets.models.loading.spec import import_object

    photos, out, file = fill(tmp_path / "photos", 24), tmp_path / "out", tmp_path / "net.py"
    file.write_text(
        MODEL_FILE.format(folder=str(tmp_path), home=os.environ["HOME"] if nodes == 1 else str(tmp_path), nodes=nodes)
    )
    (tmp_path / "mine.py").write_text(METRIC_FILE)
    models, methods = {"a": f"{file}:build"}, ["ig", "layer_cam@0", import_object(f"{file}:method")]
    study(photos, out, models, methods=methods, limit=2)  # so that these rows grow on Ray
    arguments = ["compare", "--model", f"a={file}:build", "--images", photos, "--out", out]
    arguments += ["--n-samples", "3", "--ig-steps", "4", "--methods", "ig", f"{file}:method"]
    arguments += ["--metrics", f"{tmp_path}/mine.py:metric"]
    if nodes == 1:  # the product starts this one itself
        command, environment = ["-m", "xai_widgets", *arguments, "--ray", "--workers", "1"], os.environ
    else:
        command, environment = ["-c", TWO_NODES, *arguments], os.environ | loopback_environment(tmp_path)
    done = subprocess.run(
        [sys.executable, *command], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert (tmp_path / "killed").exists()
    assert len(set((tmp_path / "calls").read_text().split())) == nodes
    metrics = ["infidelity", "sensitivity", "removal", import_object(f"{tmp_path}/mine.py:metric")]
    local = study(photos, tmp_path / "local", models, methods=methods, metrics=metrics)
    for column in ("peak", "removal_gain"):
        assert Study.open(out).to_frame()[column].tolist() == pytest.approx(local.to_frame()[column], 1e-3, 1e-5)
    assert Study.open(out).to_frame().error.count() == 0
    assert_same_rows(Study.open(out), local, tolerance=1e-3)
    assert_no_duplicates(out)


def test_under_uv_the_working_directory_is_not_uploaded(monkeypatch):
    """No Ray is started: `init` is replaced by the step of it that would add the directory."""
    with monkeypatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        import ray
        from ray._private.runtime_env import uv_runtime_env_hook as uv

    environments = []
    monkeypatch.setattr(uv, "_get_uv_run_cmdline", lambda: ["uv", "run", "study.py"])
    monkeypatch.setattr(uv, "hook", lambda _: {"working_dir": os.getcwd()})
    monkeypatch.setattr(
        ray, "init", lambda *_, **__: environments.append(ray._private.worker._maybe_modify_runtime_env(None, True))
    )
    with connected(None):
        pass
    ray.init()
    assert environments == [None, {"working_dir": os.getcwd()}]
