"""The `xai-widgets` command."""

from xai_widgets.cli.commands import main

__all__ = ["main"]
