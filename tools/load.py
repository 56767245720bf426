#!/usr/bin/env python3
"""Measures the decoding speed of an OpenAI-compatible server on this machine, such as dunlin or llama-server.

    tools/load.py --port 8080 [--streams 1,16] [--tokens 256] [--rounds 3]

Each round opens its streams together, with greedy sampling and prompts that share no start. Token counts are the
server's own, from `usage`. "decode" runs from a round's first token to its last; "overall" starts with its requests.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import time
from dataclasses import dataclass
from typing import Any

HOST = "127.0.0.1"
STARTING_SECONDS = 20  # both servers listen before they load
WORDS = ["sand", "tide", "wing", "shore", "flock", "mud", "dusk", "north", "shell", "wind", "salt", "reed"]

# A model with random weights may end a reply at once, and a constrained reply cannot ignore that. So the schema asks
# for more records than fit. Its short values keep the masks changing, as one endless string would not.
RECORD = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 24},
        "kind": {"enum": ["bird", "fish", "crab"]},
        "count": {"type": "integer", "minimum": 0, "maximum": 999},
        "seen": {"type": "boolean"},
    },
    "required": ["name", "kind", "count", "seen"],
    "additionalProperties": False,
}


class LoadError(Exception):
    pass


@dataclass
class Stream:
    first: float  # when its first text arrived
    last: float
    tokens: int


def make_body(options: argparse.Namespace, schema: bool, rng: random.Random) -> dict[str, Any]:
    prompt = " ".join([str(rng.getrandbits(32)), *rng.choices(WORDS, k=options.words)])
    body = {
        "model": "any",
        "messages": [{"role": "user", "content": prompt}],
        "max_tokens": options.tokens,
        "temperature": options.temperature,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if not schema:
        return body | {"ignore_eos": True}
    records = {"type": "array", "items": RECORD, "minItems": options.tokens // 8 + 1}
    return body | {"response_format": {"type": "json_schema", "json_schema": {"name": "records", "schema": records}}}


async def read_events(reader: asyncio.StreamReader) -> Stream:
    head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
    if head.split()[1] != "200" or "transfer-encoding: chunked" not in head.lower():
        raise LoadError(f"{head.splitlines()[0]}: {(await reader.read(1000)).decode(errors='replace')}")
    # Events are only timed as they come, and parsed afterwards, so that this process is not what is measured.
    pieces = []
    while size := int(await reader.readline(), 16):
        pieces.append(((await reader.readexactly(size + 2))[:-2], time.perf_counter()))
    await reader.readline()
    return summarize(pieces)


def summarize(pieces: list[tuple[bytes, float]]) -> Stream:
    times, tokens, rest = [], 0, b""
    for piece, when in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for event in (json.loads(line[5:]) for line in lines if line.startswith(b"data: {")):
            if "error" in event:
                raise LoadError(f"the stream failed: {event['error']}")
            tokens = (event.get("usage") or {}).get("completion_tokens", tokens)
            for choice in event["choices"]:
                if choice["finish_reason"] or any(choice["delta"].get(k) for k in ("content", "reasoning_content")):
                    times.append(when)
    if not times or not tokens:
        raise LoadError("a stream ended without a reply or without usage")
    return Stream(times[0], times[-1], tokens)


async def run_stream(options: argparse.Namespace, body: dict[str, Any]) -> Stream:
    text = json.dumps(body).encode()
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}:{options.port}\r\nConnection: close\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n"
    reader, writer = await asyncio.open_connection(HOST, options.port)
    try:
        writer.write(head.encode() + text)
        return await read_events(reader)
    finally:
        writer.close()


async def run_round(options: argparse.Namespace, count: int, schema: bool, rng: random.Random) -> dict[str, float]:
    bodies = [make_body(options, schema, rng) for _ in range(count)]
    start = time.perf_counter()
    streams = await asyncio.gather(*(run_stream(options, body) for body in bodies))
    tokens, first, last = sum(s.tokens for s in streams), min(s.first for s in streams), max(s.last for s in streams)
    return {
        "decode": (tokens - count) / max(last - first, 1e-9),
        "overall": tokens / (last - start),
        "first_token_ms": 1000 * statistics.median(s.first - start for s in streams),
        "tokens": tokens / count,
    }


async def wait_until_healthy(port: int) -> None:
    start = time.monotonic()
    while True:
        try:
            reader, writer = await asyncio.open_connection(HOST, port)
            writer.write(f"GET /health HTTP/1.1\r\nHost: {HOST}:{port}\r\nConnection: close\r\n\r\n".encode())
            answer = await reader.readline()
            writer.close()
            if b" 200 " in answer:
                return
        except ConnectionError:
            if time.monotonic() - start > STARTING_SECONDS:
                raise LoadError(f"nothing listens on port {port}") from None
        await asyncio.sleep(0.2)


async def measure(options: argparse.Namespace) -> None:
    await wait_until_healthy(options.port)
    rng = random.Random()
    if not options.json:
        print("streams  schema  decode tokens/s  overall tokens/s  first token ms  tokens a stream")
    for count in options.streams:
        for schema in {"both": (False, True), "off": (False,), "on": (True,)}[options.schema]:
            warm_at = time.monotonic() + options.warm_up
            while time.monotonic() < warm_at:
                await run_round(options, count, schema, rng)
            rounds = [await run_round(options, count, schema, rng) for _ in range(options.rounds)]
            row = {key: statistics.median(r[key] for r in rounds) for key in rounds[0]}
            figures = "{decode:17.1f}{overall:18.1f}{first_token_ms:16.1f}{tokens:17.0f}".format(**row)
            line = f"{count:7}{'yes' if schema else 'no':>8}{figures}"
            print(json.dumps({"streams": count, "schema": schema} | row) if options.json else line, flush=True)


def bounded(text: str, most: int) -> int:
    if not text.isdigit() or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--port", type=lambda t: bounded(t, 65535), default=8080, help=f"of the server on {HOST}, which may be loading")
    add("--streams", type=lambda t: [bounded(n, 256) for n in t.split(",")], default=[1, 16], help="counts to try")
    add("--schema", choices=["both", "off", "on"], default="both", help="whether replies follow a JSON schema")
    add("--tokens", type=lambda t: bounded(t, 8192), default=256, help="in each reply")
    add("--words", type=lambda t: bounded(t, 100000), default=8, help="in each prompt")
    add("--temperature", type=float, default=0)
    add("--rounds", type=lambda t: bounded(t, 100), default=3, help="timed rounds, of which the median is shown")
    add("--warm-up", type=float, default=1, help="seconds of untimed rounds before each test")
    add("--timeout", type=lambda t: bounded(t, 3600), default=300, help="seconds for everything")
    add("--json", action="store_true", help="print a line of JSON for each test")
    options = parser.parse_args()
    try:
        asyncio.run(asyncio.wait_for(measure(options), options.timeout))
    except asyncio.TimeoutError:  # noqa: UP041
        sys.exit(f"load.py: not finished after the {options.timeout} seconds of --timeout")
    except (LoadError, OSError, EOFError, ValueError) as error:
        sys.exit(f"load.py: {error}")


if __name__ == "__main__":
    main()
