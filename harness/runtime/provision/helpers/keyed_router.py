"""Run SGLang's router in front of servers that have an API key.

The router neither asks its clients for a key nor sends one on, so this adds both.
"""

import functools
import hmac
import os
from collections.abc import Awaitable, Callable
from typing import Any

import aiohttp
from sglang_router import launch_router, mini_lb
from starlette.datastructures import Headers
from starlette.responses import JSONResponse

AUTHORIZATION = f"Bearer {os.environ['MOE_HARNESS_ROUTER_API_KEY']}"


class RequireKey:
    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: dict[str, Any], receive: object, send: object) -> None:
        app = self._app
        if scope["type"] != "lifespan" and scope["path"] != "/health":  # which SGLang leaves open
            given = Headers(scope=scope).get("authorization", "")
            if not hmac.compare_digest(given.encode(), AUTHORIZATION.encode()):
                app = JSONResponse({"error": "Unauthorized"}, status_code=401)
        await app(scope, receive, send)


if __name__ == "__main__":
    mini_lb.app.add_middleware(RequireKey)
    headers = {"Authorization": AUTHORIZATION}
    aiohttp.ClientSession = functools.partial(aiohttp.ClientSession, headers=headers)
    launch_router.main()
