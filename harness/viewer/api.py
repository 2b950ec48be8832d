"""Serving a store or a run to the browser of whoever started the viewer."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from aiohttp import web
from pydantic import PrivateAttr

from harness.core.errors import InputError
from harness.core.frozen import Frozen
from harness.files.opening import StrPath
from harness.viewer.pages import address, application
from harness.viewer.runs import RunCatalog


class Viewer(Frozen):
    """A viewer that serves until `close`, the end of a `with` block, or the end of the process."""

    url: str
    """It holds a key, without which nothing is served."""
    _stop: Callable[[], None] = PrivateAttr()

    def close(self) -> None:
        stop, self._stop = self._stop, lambda: None
        stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def view(path: StrPath = "runs", *, case: str | None = None, port: int = 0) -> Viewer:
    """Serve a store or a run on loopback, in the background. `case` is the one to open first."""
    catalog = RunCatalog(Path(path))
    start = address("run", run=catalog.given_run) if catalog.given_run else ""
    if case is not None:
        if not catalog.given_run:
            raise InputError(f"{path} is a store: name one of its runs to open a case")
        catalog.open(catalog.given_run).case(case)
        start = address("cases", run=catalog.given_run, case=case)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} cannot be used ({error}): name another --port") from None
    # In the path and not in a cookie, which a browser would send to every port of this machine.
    key = secrets.token_urlsafe(16)
    runner = web.AppRunner(application(catalog, key), access_log=None, shutdown_timeout=1)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="harness-viewer", daemon=True)
    thread.start()

    async def begin() -> None:
        await runner.setup()
        await web.SockSite(runner, listener).start()

    def stop() -> None:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()

    asyncio.run_coroutine_threadsafe(begin(), loop).result()
    viewer = Viewer(url=f"http://127.0.0.1:{listener.getsockname()[1]}/{key}/{start}")
    viewer._stop = stop
    return viewer
