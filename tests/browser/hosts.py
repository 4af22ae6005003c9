"""Real notebook servers and a real browser, all on loopback. The screenshot script uses these too."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).parents[2]
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]
LAB_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET_BROWSER)
        try:
            yield browser
        finally:
            browser.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_notebook(path, cells):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata["kernelspec"] = kernel
    nbformat.write(notebook, path)
    return path


def private_environment(folder):
    places = {f"JUPYTER_{name}_DIR": str(folder / f".{name.lower()}") for name in ("CONFIG", "DATA", "RUNTIME")}
    places |= {f"JUPYTERLAB_{name}_DIR": str(folder / f".{name.lower()}") for name in ("SETTINGS", "WORKSPACES")}
    for plugin, values in LAB_SETTINGS.items():
        path = folder / ".settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | places | {"IPYTHONDIR": str(folder / ".ipython"), "PATH": path, "PYTHONPATH": str(ROOT)}


class Server:
    def __init__(self, folder, port, token):
        self.folder, self.token, self.address = folder, token, f"http://127.0.0.1:{port}"

    def url(self, path):
        return f"{self.address}/{path}{'&' if '?' in path else '?'}token={self.token}"

    def call(self, path, method="GET"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(self.url(path), method=method), timeout=60) as response:
            return response.read()

    def stop_kernels(self):
        for session in json.loads(self.call("api/sessions")):
            self.call(f"api/sessions/{session['id']}", "DELETE")


@contextmanager
def serving(command, folder, environment, port):
    """Runs a server, and waits until it listens."""
    with (folder / ".server.log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None:
                raise RuntimeError((folder / ".server.log").read_text())
            time.sleep(0.2)
        yield
    finally:
        if os.name == "posix" and process.poll() is None:  # with its children, which code-server's script would leave
            os.killpg(process.pid, signal.SIGTERM)
        process.terminate()
        process.wait(60)


@contextmanager
def jupyter(folder, program=("jupyterlab",), **variables):
    """One server gives JupyterLab at /lab, Notebook 7 at /notebooks and Voilà at /voila/render."""
    server = Server(folder, port := free_port(), secrets.token_hex(8))
    flags = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
        f"--IdentityProvider.token={server.token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--JupyterNotebookApp.expose_app_in_browser=True",
    ]
    with serving([sys.executable, "-m", *program, *flags], folder, private_environment(folder) | variables, port):
        server.call("api/status")
        yield server


def command(page, name, **arguments):
    page.evaluate("([name, args]) => { jupyterapp.commands.execute(name, args) }", [name, arguments])


def open_notebook(page, server, name, cells, host="lab"):
    """Opens a new notebook in JupyterLab or Notebook 7, with its kernel ready."""
    write_notebook(server.folder / f"{name}.ipynb", cells)
    page.goto(server.url(f"lab/workspaces/{name}/tree/{name}.ipynb" if host == "lab" else f"notebooks/{name}.ipynb"))
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'", timeout=90_000
    )
    if host == "lab":
        page.evaluate("jupyterapp.shell.collapseLeft()")


def reload(page):
    """Again if need be: on a busy machine, JupyterLab sometimes finds no widget's model after a reload."""
    for _ in range(4):
        page.reload()
        page.wait_for_selector(".xai-root, .jp-OutputArea-output:has-text('model not found')")
        if page.locator(".xai-root").count():
            return


def run_cell(page, index):
    page.evaluate("(index) => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
    command(page, "notebook:run-cell")


def kernel_says(page, code, **metadata):
    """Runs code in the page's kernel, outside any cell, and returns what it prints."""
    script = """async ([code, metadata]) => {
        const {kernel} = jupyterapp.shell.currentWidget.sessionContext.session;
        const future = kernel.requestExecute({code, allow_stdin: true}, true, metadata);
        let text = "";
        future.onIOPub = ({content}) => { text += content.text ?? content.evalue ?? "" };
        await future.done;
        return text.trim();
    }"""
    return page.evaluate(script, [code, metadata])


def set_theme(page, dark):
    command(page, "apputils:change-theme", theme="JupyterLab Dark" if dark else "JupyterLab Light")
    page.wait_for_selector(f".xai-root[data-theme={'dark' if dark else 'light'}]")
    page.wait_for_selector("#jupyterlab-splash", state="detached")
