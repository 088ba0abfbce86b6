"""Start or join a Ray cluster. A cluster that we start contacts nothing beyond this machine."""

from __future__ import annotations

import importlib.util
import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from autotune.ir.errors import SetupError, UsageError
from autotune.targets.machine import host

# Ray reads its token once in a process.
_TOKEN = secrets.token_hex(32)
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Otherwise, if the driver runs under `uv run`, every worker builds its own environment.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise SetupError(
            'Ray is missing: install autotune with its `ray` extra (uv sync --extra ray, or pip install ".[ray]").'
        )


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected. A connection that the caller has made is used and left open."""
    require_ray()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _ALWAYS))
        import ray

        # Ray has read that variable already if the user's code imported it first.
        stack.enter_context(
            mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)
        )
        if not ray.is_initialized():
            options = _private(stack) if address == "local" else _reachable(address)
            stack.callback(ray.shutdown)
            handler = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except ray.exceptions.AuthenticationError as error:
                raise SetupError(
                    f"the Ray cluster at `{address}` does not let us in: {error.message.partition('. ')[0]}. "
                    "Give this process the head's token in RAY_AUTH_TOKEN, in the file that "
                    "RAY_AUTH_TOKEN_PATH names, or in ~/.ray/auth_token, and the head's RAY_AUTH_MODE"
                ) from None
            except (ConnectionError, ValueError) as error:
                raise SetupError(f"cannot use Ray at `{address}`: {error}") from None
            if callable(handler) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, handler)  # Ray has put its own in place
        yield ray


def _private(stack: ExitStack) -> dict[str, Any]:
    settings = {
        # Single-machine mode: Ray then does not probe a public address to learn its own.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # A token for this run keeps other users out, and stops Ray from storing one in ~/.ray.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    stack.enter_context(mock.patch.dict(os.environ, settings))
    stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    # The API server asks cloud metadata addresses about the machine, and has no switch for that.
    stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
    return {
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "num_cpus": min(host().cpu.cores, 8),
    }


def _reachable(address: str) -> dict[str, Any]:
    """Ray retries a dead address for many minutes, so try it once first."""
    if address != "auto":
        try:
            place = urlsplit(address if "://" in address else f"//{address}")
            if not place.hostname or not place.port:
                raise ValueError
        except ValueError:
            raise UsageError(
                f"`ray` must be `local`, `auto` or HOST:PORT, not `{address}`"
            ) from None
        try:
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        except OSError as error:
            raise SetupError(f"no Ray cluster answers at {address}: {error}") from None
    return {}
