"""Drives an explorer from the kernel's side, as its view would."""

import base64
import time

import pytest


def until(condition):
    for _ in range(6000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("it never happened")


def shown(widget):
    """The state that a view has, once nothing is held back."""
    widget._flush()
    return sent(widget)


def sent(widget):
    return widget.get_state("_view")["_view"]


def rested(explorer):
    """The same, when the worker has nothing more to do."""
    until(lambda: explorer._worker.is_idle)
    return shown(explorer)


def say(explorer, kind, **content):
    explorer._handle_custom_msg({"type": kind, "client": "test", "seq": 7, **content}, [])
    explorer._flush()


def upload(explorer, name, data):
    say(explorer, "upload", name=name, size=len(data), offset=0, data=base64.b64encode(data).decode())


def exported(explorer, suffix, **display):
    """The file's text, or the reason why there is none."""
    replies = []
    explorer.send = replies.append
    say(explorer, "export", suffix=suffix, display=display)
    return replies[0].get("error") or base64.b64decode(replies[0]["data"]).decode()
