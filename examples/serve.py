"""An export behind HTTP, with Ray Serve: python examples/serve.py MODEL [PORT] [--host HOST].

POST an audio file as the body. Nothing listens beyond loopback unless --host says so.
"""

import argparse
import asyncio
import signal
from pathlib import Path

import ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import raysearch

MAX_BYTES, MAX_SECONDS, BATCH = 20 * 2**20, 600, 16


@serve.deployment(max_ongoing_requests=2 * BATCH, max_queued_requests=8 * BATCH)
class Labeller:
    def __init__(self, model: str) -> None:
        self.model = raysearch.load(model)
        self.model.predict(b"")  # a model that needs transcripts fails here, and not at each request

    @serve.batch(max_batch_size=BATCH, batch_wait_timeout_s=0.02)
    async def label(self, files: list[bytes]) -> list[JSONResponse]:
        rows = await asyncio.to_thread(self.model.predict, files, max_seconds=MAX_SECONDS)
        codes = [200 if row["label"] else 413 if row["problem"].startswith("too long") else 422 for row in rows]
        answers = [{key: value for key, value in row.items() if key != "audio"} for row in rows]
        return [JSONResponse(*reply, {"Batch-Size": str(len(files))}) for reply in zip(answers, codes, strict=True)]

    async def __call__(self, request: Request) -> JSONResponse:
        if request.method != "POST":
            return JSONResponse({"problem": "POST an audio file as the body"}, 405, {"Allow": "POST"})
        if request.headers.get("content-type", "").startswith("multipart/"):
            return JSONResponse({"problem": "send the file itself as the body, not a form"}, 415)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BYTES:
                return JSONResponse({"problem": f"too large (over {MAX_BYTES:,} bytes)"}, 413)
        return await self.label(bytes(body))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an exported folder")
    parser.add_argument("port", type=int, nargs="?", default=8000)
    parser.add_argument("--host", default="127.0.0.1", help="where HTTP listens; it has no authentication")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` stops it as Ctrl-C does
    with raysearch.local_cluster():  # on a cluster of your own, the last three lines will do
        serve.start(http_options={"host": arguments.host, "port": arguments.port})
        gpus = min(ray.cluster_resources().get("GPU", 0), 1)  # Ray must know of the GPU that the model takes
        labeller = Labeller.options(ray_actor_options={"num_gpus": gpus})
        serve.run(labeller.bind(str(arguments.model.absolute())), blocking=True)
