"""The outputs that a real kernel sends to a cell of VS Code, which treats the first and last in its own way."""

import json

import pytest
from jupyter_client.manager import start_new_kernel

from tests.browser.hosts import private_environment

pytestmark = pytest.mark.slow
IN_VSCODE = "vscode-notebook-cell:/home/me/a.ipynb#W0sZmlsZQ%3D%3D"
WIDGET = "application/vnd.jupyter.widget-view+json"
SETUP = """
from tests.support import *
from xai_widgets import *
study = compare({"m": cnn()}, {"a": pixels()}, methods="gradient", metrics="sparseness", out="study", progress=False)
"""
WIDGETS = ["MetricExplorer(cnn(), image(), metrics='sparseness')", "ToyExplorer()", "StudyExplorer(study)"]


@pytest.fixture(scope="module")
def outputs_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager, client = start_new_kernel(cwd=folder, env=private_environment(folder))

    def run(code, cell):
        request = client.session.msg("execute_request", {"code": code, "silent": False}, metadata={"cellId": cell})
        client.shell_channel.send(request)
        outputs = []
        while True:
            message = client.get_iopub_msg(timeout=120)
            assert message["msg_type"] != "error", json.dumps(message["content"])
            if message["parent_header"].get("msg_id") != request["msg_id"]:
                continue
            if message["content"].get("execution_state") == "idle":
                return outputs
            if message["msg_type"] == "display_data":
                outputs.append(message["content"])

    try:
        run(SETUP, "setup")
        yield run
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


@pytest.mark.parametrize("code", WIDGETS)
def test_neither_the_widget_nor_its_picture_is_first_or_last(outputs_of, code):
    """The first may wait for ever behind a saved widget, and the last display id is forgotten on a re-run."""
    first, widget, picture, last = outputs_of(code, IN_VSCODE)
    assert first["data"] == last["data"] == {"text/html": ""}
    assert WIDGET in widget["data"]
    assert "xai-snapshot" in picture["data"]["text/html"]
    assert last["transient"]["display_id"] != picture["transient"]["display_id"]


def test_other_hosts_get_no_empty_outputs(outputs_of):
    widget, picture = outputs_of("ToyExplorer()", "8f14e45f")
    assert WIDGET in widget["data"]
    assert "xai-snapshot" in picture["data"]["text/html"]
