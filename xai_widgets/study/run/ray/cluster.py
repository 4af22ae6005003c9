"""Connects to Ray, or starts one that listens on loopback only and contacts nothing else."""

from __future__ import annotations

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from xai_widgets.errors import InputError, describe, require

_LOOPBACK = ("127.", "localhost", "[::1]")
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray remembers the first


def loopback_environment(scratch_home: Path) -> dict[str, str]:
    """The variables under which a Ray that is started here contacts nothing else."""
    (scratch_home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(scratch_home),  # without that file, Ray asks cloud metadata addresses
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its own IP by probing an outside one
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or, unless ray.init started it, it reports that reporting is off
    }


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def starts_its_own(address: str | None) -> bool:
    """Whether `connected` will start a Ray, which then has this machine as its only node."""
    return address is None and not _is_running()


def _is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connected(address: str | None) -> Iterator[tuple[Any, dict[str, str]]]:
    """Yields the ray module, and the variables that workers need set. A Ray that the user started is left running."""
    if _is_running():
        yield sys.modules["ray"], {}
        return
    with ExitStack() as stack:
        is_local = address is None or address.startswith(_LOOPBACK)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="xai-ray-", ignore_cleanup_errors=True)))
        for_workers = {"HOME": str(Path.home())} if address is None else {}  # for their model caches
        variables = loopback_environment(scratch) if address is None else {"RAY_USAGE_STATS_ENABLED": "0"}
        if address is None and not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
            variables["RAY_AUTH_TOKEN"] = _TOKEN  # Ray would put its own in the scratch HOME, where workers do not look
        # Under `uv run`, Ray would upload the working directory, with any images and studies in it.
        switches = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV"}
        switches |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "ENABLE_RAY_CLUSTER"} if is_local else {}
        with _environment(variables | dict.fromkeys(switches, "0")):
            ray = require("ray", "ray", "A study on Ray")
            constants = sys.modules["ray._private.ray_constants"]
            for constant in switches.values():  # read at import, which may have happened already
                stack.callback(setattr, constants, constant, getattr(constants, constant))
                setattr(constants, constant, False)
            stack.callback(ray.shutdown)
            try:
                ray.init(address or "local", include_dashboard=False, log_to_driver=False, logging_level="ERROR")
            except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
                raise InputError(
                    f"Cannot reach Ray at {address!r} ({describe(error)[:200]}). Check that `ray start` runs there."
                ) from error
        yield ray, for_workers
