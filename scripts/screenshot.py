"""Takes the README's screenshots in a real JupyterLab: `make screenshot`."""

from __future__ import annotations

import tempfile
from pathlib import Path

from tests.browser import hosts

CELL = """from xai_widgets import MetricExplorer, examples
display(MetricExplorer(examples.resnet18(), examples.photo("cat")))"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, hosts.jupyter(Path(folder)) as server, hosts.chromium() as browser:
        page = browser.new_page(viewport={"width": 1180, "height": 1100}, device_scale_factor=1.5)
        page.set_default_timeout(600_000)
        hosts.open_notebook(page, server, "demo", [CELL])
        hosts.run_cell(page, 0)
        for theme in ("light", "dark"):
            hosts.set_theme(page, dark=theme == "dark")
            page.locator(".xai-explorer[data-state=done]").screenshot(path=hosts.ROOT / f"docs/explorer-{theme}.png")


if __name__ == "__main__":
    main()
