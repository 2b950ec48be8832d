"""A deterministic OpenAI-compatible server on loopback, which a test can make misbehave.

The model's name picks the role: `judge*` gives a verdict, `user*` a user's message, and any other
an arm's reply. Each is a function of the request alone. Set `server.respond` to a function of the
request's body, sync or async, to answer otherwise: it returns text, a message, a `web.Response`,
or None for the usual answer.
"""

import asyncio
import inspect
import json
import math
import threading
import zlib

from aiohttp import web


def digest(body):
    return zlib.crc32(json.dumps([body["model"], body["messages"], body.get("seed")]).encode())


def is_probe(body):
    """Whether the request is a start-up check."""
    text = body["messages"][-1]["content"]
    return text == "Say OK." or "What is two and two?" in text or "What is the code word?" in text


def completion(message, finish_reason="stop", logprobs=None, prompt_tokens=10):
    """`logprobs` has a list of (token, probability) for each position, the sampled one first."""
    message = {"content": message} if message is None or isinstance(message, str) else message
    choice = {"message": {"role": "assistant", **message}, "finish_reason": finish_reason}
    if logprobs:
        listed = [
            [{"token": token, "logprob": math.log(p) if p else -9999} for token, p in position]
            for position in logprobs
        ]
        choice["logprobs"] = {"content": [top[0] | {"top_logprobs": top} for top in listed]}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 5}
    return web.json_response({"choices": [choice], "usage": usage})


def verdict(body, score):
    """The judge's answer for a score from 0 to 9, in the mode that was asked for."""
    if not body.get("logprobs"):
        return completion(json.dumps({"reason": "Because.", "score": score}))
    low, above = int(score), score % 1
    position = [(str(low), 1 - above), (str(low + 1), above)]
    return completion(str(low), "length", [position])


def failure(status, message="Failed.", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


class Reset:
    """Return this to drop the connection."""


class Server:
    def __init__(self, port=0):
        self.respond = lambda body: None
        self.listing = None
        """Entries for /v1/models. With them, /tokenize counts words too."""
        self.requests, self.headers = [], []
        self.rechecks = []
        """The requests by which the harness made stored calls again, to look for drift."""
        self.in_flight = self.peak = 0
        self.port = port

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    def role(self, model, **settings):
        return {"model": model, "base_url": self.url, "retries": 1, **settings}

    def calls(self, model=""):
        """The requests for models with this prefix, without the start-up and drift checks."""
        rechecks = set(map(id, self.rechecks))
        own = (b for b in self.requests if b["model"].startswith(model) and id(b) not in rechecks)
        return [body for body in own if not is_probe(body)]

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        self._add_routes(app.router)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/tokenize", self._tokenize)
        self._runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=0.01, handler_cancellation=True
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]

    def _add_routes(self, router):
        router.add_post("/v1/chat/completions", self._chat)

    async def _models(self, _):
        return web.json_response({"data": self.listing}) if self.listing else failure(404)

    async def _tokenize(self, request):
        words = sum(len(m["content"].split()) for m in (await request.json())["messages"])
        return web.json_response({"count": words}) if self.listing else failure(404)

    async def _chat(self, request):
        body = await request.json()
        self.requests.append(body)
        self.headers.append(request.headers)
        if "drift check" in request.headers.get("User-Agent", "") and not is_probe(body):
            self.rechecks.append(body)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            answer = self.respond(body)
            answer = await answer if inspect.isawaitable(answer) else answer
        finally:
            self.in_flight -= 1
        if answer is Reset:
            request.transport.abort()
            return web.Response()
        if answer is None:
            return self._usual(body)
        return answer if isinstance(answer, web.Response) else completion(answer)

    def _usual(self, body):
        if body["model"].startswith("judge"):
            top = 1 if "1 is yes" in body["messages"][-1]["content"] else 4
            return verdict(body, digest(body) % (top * 4) / 4)
        speaker = "Question" if body["model"].startswith("user") else "Answer"
        return completion(f"{speaker} {digest(body)}.")
