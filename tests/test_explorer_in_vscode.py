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
quick = dict(methods="gradient", metrics="sparseness", preprocess="imagenet", progress=False)
study = compare({"m": cnn()}, {"a": pixels()}, out="study", **quick)
"""
WIDGETS = ["MetricExplorer(cnn(), image(), metrics='sparseness')", "ToyExplorer()", "StudyExplorer(study)"]


class Kernel:
    def __init__(self, client):
        self.client = client

    def ask(self, kind, content, **metadata):
        """Everything that is published until the request has been dealt with."""
        request = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(request)
        messages = []
        while True:
            messages.append(message := self.client.get_iopub_msg(timeout=120))
            assert message["msg_type"] != "error", json.dumps(message["content"])
            is_ours = message["parent_header"].get("msg_id") == request["msg_id"]
            if is_ours and message["content"].get("execution_state") == "idle":
                return messages

    def run(self, code, cell):
        return self.ask("execute_request", {"code": code, "silent": False}, cellId=cell)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager, client = start_new_kernel(cwd=folder, env=private_environment(folder))
    try:
        Kernel(client).run(SETUP, "setup")
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


def outputs_in(messages):
    return [message["content"] for message in messages if message["msg_type"] == "display_data"]


def updates_in(messages, output):
    updates = [message for message in messages if message["msg_type"] == "update_display_data"]
    return [update for update in updates if update["content"]["transient"] == output["transient"]]


@pytest.mark.parametrize("code", WIDGETS)
def test_neither_the_widget_nor_its_picture_is_first_or_last(kernel, code):
    """The first may wait for ever behind a saved widget, and the last display id is forgotten on a re-run."""
    first, widget, picture, last = outputs_in(kernel.run(code, IN_VSCODE))
    assert first["data"] == last["data"] == {"text/html": ""}
    assert WIDGET in widget["data"]
    assert "xai-snapshot" in picture["data"]["text/html"]
    assert last["transient"]["display_id"] != picture["transient"]["display_id"]


def test_other_hosts_get_no_empty_outputs(kernel):
    widget, picture = outputs_in(kernel.run("ToyExplorer()", "8f14e45f"))
    assert WIDGET in widget["data"]
    assert "xai-snapshot" in picture["data"]["text/html"]


def test_the_picture_is_updated_in_the_name_of_its_own_cell(kernel):
    """VS Code drops an update whose parent is a request of its own, and the worker cannot choose its moment."""
    shown = kernel.run(f"explorer = {WIDGETS[0]}\nexplorer", IN_VSCODE)
    _, _, picture, spare = outputs_in(shown)
    code = "explorer.target = (explorer.wait().target + 1) % 2\nexplorer._settle()"
    later = kernel.ask("execute_request", {"code": code, "silent": True})
    update = updates_in(later, picture)[-1]
    assert "image/png" in update["content"]["data"]
    assert update["parent_header"]["msg_id"] == shown[-1]["parent_header"]["msg_id"]
    assert updates_in(shown + later, spare) == []


def test_a_picture_that_stays_behind_moves_to_the_last_output(kernel):
    """The one display id that VS Code forgets is the picture's, if it clears between the two outputs."""
    _, widget, _, spare = outputs_in(kernel.run("toy = ToyExplorer()\ntoy", IN_VSCODE))
    complaint = {"method": "custom", "content": {"type": "snapshot"}}
    answer = kernel.ask("comm_msg", {"comm_id": widget["data"][WIDGET]["model_id"], "data": complaint})
    assert "ToyExplorer" in updates_in(answer, spare)[-1]["content"]["data"]["text/plain"]
    later = kernel.run("toy.noise = [[0.375] * 3] * 3", "another")
    assert "0.375" in updates_in(later, spare)[-1]["content"]["data"]["text/html"]
