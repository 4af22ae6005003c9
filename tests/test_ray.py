"""Real Ray clusters, on loopback. Each driver is a process of its own, since Ray reads its switches at import."""

import os
import subprocess
import sys

import pytest

from tests.browser.hosts import ROOT
from tests.test_study import assert_no_duplicates, assert_same_rows, fill, study
from xai_widgets import Study
from xai_widgets.study.ray_cluster import loopback_environment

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
    from xai_widgets.models.spec import import_object

    photos, out, file = fill(tmp_path / "photos", 24), tmp_path / "out", tmp_path / "net.py"
    file.write_text(
        MODEL_FILE.format(folder=str(tmp_path), home=os.environ["HOME"] if nodes == 1 else str(tmp_path), nodes=nodes)
    )
    arguments = ["compare", "--model", f"a={file}:build", "--images", photos, "--out", out]
    arguments += ["--n-samples", "3", "--ig-steps", "4", "--methods", "ig", f"{file}:method"]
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
    local = study(photos, tmp_path / "local", {"a": f"{file}:build"}, methods=["ig", import_object(f"{file}:method")])
    assert Study.open(out).to_frame().error.count() == 0
    assert_same_rows(Study.open(out), local, tolerance=1e-3)
    assert_no_duplicates(out)
