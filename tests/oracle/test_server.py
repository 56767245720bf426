"""The server around the API: its guards, limits, metrics, page, shutdown and replicas."""

import json
import random
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
from runners import ROOT, attempt
from server_kit import ENDLESS, HELLO, Server, Tiny, assert_error, request, until

SHORT = {"prompt": "a", "max_tokens": 2}
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of completions


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("models") / 'a "modèl"')


@pytest.fixture(scope="module")
def server(build, tiny):
    with Server(build, tiny.path) as server:
        yield server


@pytest.fixture(scope="module")
def strict(build, tiny):
    """Small limits, and lists of hosts and origins."""
    limits = ["--parallel", 1, "--queue", 1, "--max-body", 1000, "--max-connections", 8, "--idle", 2]
    allowed = ["--allow-host", "a.test, b.test", "--allow-origin", "https://app.test"]
    with Server(build, tiny.path, *limits, *allowed) as server:
        yield server


def read_all(connection):
    with connection:
        return b"".join(iter(lambda: connection.recv(65536), b"")).decode()


# ---- Routes ----


def test_models_and_health(server):
    (model,) = server.client.models.list()
    assert model.id == 'a "modèl"' == server.client.models.retrieve("gpt-4o").id
    assert server.client.completions.create(model="gpt-4o", **SHORT).model == model.id
    assert json.loads(server.get("/health").text) == {"status": "ok"}
    assert server.post("/completions", SHORT).status == 200
    assert_error(server.get("/v1/nothing%ff"), 404, "/v1/nothing")
    assert_error(response := server.get("/v1/completions"), 405, "POST")
    assert response.headers["Allow"] == "POST"


def test_the_page_and_all_that_it_loads(server):
    seen, waiting = set(), ["server.html"]
    while waiting:
        seen.add(name := waiting.pop())
        response = server.get("/" if name.endswith(".html") else f"/{name}")
        assert response.text == (ROOT / "js/demo" / name).read_text()
        assert Path(name).suffix[1:].replace("js", "javascript") in response.headers["Content-Type"]
        assert "default-src 'self'" in response.headers["Content-Security-Policy"]
        waiting += set(re.findall(r'(?:src=|href=|from )"(?:\./)?([\w.]+)"', response.text)) - seen
    assert {"chat.js", "style.css"} < seen
    assert_error(server.get("/../CMakeLists.txt"), 404)


def test_metrics_count_what_was_served(server):
    names = ["prompt_tokens_total", "generated_tokens_total", "first_token_seconds_count", "request_seconds_count"]
    server.post("/v1/completions", SHORT)
    until(server.is_idle)
    before = [server.metric(name) for name in names]
    server.post("/v1/completions", {"prompt": "abc", "max_tokens": 5, "ignore_eos": True, "stream": True})
    until(lambda: [server.metric(name) - old for name, old in zip(names, before, strict=True)] == [3, 5, 1, 1])
    assert server.metric("request_seconds_bucket", le="+Inf") == server.metric("request_seconds_count")


def test_the_manual_has_every_option_and_metric(build, server):
    manual = (ROOT / "docs/server.md").read_text() + (ROOT / "docs/cli.md").read_text()
    options = re.findall(r"(?m)^  (--[-\w]+)", subprocess.check_output([build / "dunlin", "serve", "-h"], text=True))
    names = options + re.findall(r"# TYPE dunlin_(\w+)", server.get("/metrics").text)
    assert len(names) > 30 and [name for name in names if not re.search(f"`{name}\\W", manual)] == []


# ---- Who may ask ----


def test_foreign_hosts_and_origins(server, strict):
    for host in ("localhost", "LOCALHOST:1", "127.0.0.9:80", "[::1]:8080"):
        assert server.get("/health", Host=host).status == 200
    for host in ("a.test", "localhost.a.test", "127.0.0.1.a.test", "192.0.2.1", "[2001:db8::1]", "a" * 300):
        assert_error(server.get("/", Host=host), 403, "--allow-host")
    assert strict.get("/health", Host="b.test:443").status == 200
    assert_error(strict.get("/health", Host="test"), 403)

    assert server.post("/v1/completions", SHORT, Origin=server.url).status == 200
    for origin in ("https://app.test", "null", "http://127.0.0.1:1", f"{server.url}.a.test"):
        assert_error(response := server.post("/v1/completions", SHORT, Origin=origin), 403, "--allow-origin")
        assert "Access-Control-Allow-Origin" not in response.headers
    assert_error(strict.get("/health", Origin="https://app.test.a.test"), 403)
    asking = {"Origin": "https://app.test", "Access-Control-Request-Headers": "authorization"}
    for response in (request(strict.port, "OPTIONS", "/v1/completions", None, asking), strict.get("/health", **asking)):
        assert response.status < 300 and response.headers["Access-Control-Allow-Origin"] == "https://app.test"
        assert response.status != 204 or response.headers["Access-Control-Allow-Headers"] == "authorization"


def test_a_key_is_asked_for_and_nothing_is_logged(build, tiny):
    with Server(build, tiny.path, "--alias", "bird", env={"DUNLIN_API_KEY": "s3cret"}) as server:
        for key in ("s3cre", "s3crets", "s3crets3cret", "S3CRET"):
            with pytest.raises(openai.AuthenticationError):
                server.client.with_options(api_key=key).models.list()
        assert_error(server.post("/v1/completions", SHORT), 401)
        assert [server.get(path).status for path in ("/", "/health", "/metrics")] == [200, 200, 401]
        client = server.client.with_options(api_key="s3cret")
        assert client.completions.create(model="m", prompt="private", max_tokens=1).model == "bird"
        with pytest.raises(openai.BadRequestError):
            client.completions.create(model="m", prompt="private", n=0)
        assert "private" not in server.log() and "s3cret" not in server.log()


def test_what_it_will_not_listen_on(build, server):
    def refusal(*options):
        done = attempt(build / "dunlin", "serve", "no model", *options)
        assert done.returncode == 1
        return done.stderr

    # These two are refused before a socket is made.
    assert "--api-key, or --no-auth" in refusal("--host", "0.0.0.0")
    assert "key is empty" in refusal("--host", "0.0.0.0", "--api-key", "")
    assert f"cannot listen on 127.0.0.1 port {server.port}" in refusal("--port", str(server.port))


# ---- Limits ----


def test_body_size(strict):
    body = json.dumps(SHORT).ljust(1000).encode()
    assert strict.post("/v1/completions", body).status == strict.post("/v1/completions", iter([body])).status == 200
    assert_error(strict.post("/v1/completions", body + b" "), 413, "1000")
    assert_error(strict.post("/v1/completions", iter([body, b" "])), 413, "1000")
    assert_error(strict.post("/v1/completions", b"", **{"Content-Length": str(2**40)}), 413)  # with no body to wait for


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_and_hanging_up(strict, stream):
    until(strict.is_idle)
    before = strict.metric("responses_total", status="499") or 0
    with strict.send(ENDLESS | {"stream": stream}), strict.send(ENDLESS | {"stream": stream}):
        until(lambda: strict.metric("requests") == 2)
        assert_error(response := strict.post("/v1/completions", SHORT), 429, "--queue")
        assert response.headers["Retry-After"] and strict.get("/health").status == 200
    until(strict.is_idle)
    assert strict.metric("responses_total", status="499") == before + 2
    assert strict.post("/v1/completions", SHORT).status == 200


def test_silent_connections_are_closed_but_waiting_ones_are_not(strict):
    until(strict.is_idle)
    with strict.send(ENDLESS):
        until(lambda: strict.metric("sequences_running"))
        waiting = strict.send(SHORT | {"stream": True})
        until(lambda: strict.metric("requests") == 2)
        silent = [socket.create_connection(("127.0.0.1", strict.port), timeout=300) for _ in range(6)]
        assert_error(strict.get("/health"), 503, "--max-connections")
        assert [read_all(connection) for connection in silent] == [""] * 6
    assert "data: [DONE]" in read_all(waiting)


# ---- Ending ----


def test_sigterm_drains(build, tiny):
    with Server(build, tiny.path, "--parallel", 1, "--drain", 1000) as server:
        with server.send(ENDLESS):  # it keeps the other waiting until the signal has arrived
            until(lambda: server.metric("sequences_running"))
            waiting = server.send(SHORT | {"stream": True, "ignore_eos": True})
            until(lambda: server.metric("requests") == 2 and server.metric("sequences_waiting") == 32)
            server.process.send_signal(signal.SIGTERM)
            until(lambda: server.get("/health").status == 503)
            assert_error(server.post("/v1/completions", SHORT), 503, "shutting down")
        text = read_all(waiting)
        assert '"finish_reason":"length"' in text and "data: [DONE]" in text
        assert server.process.wait(300) == 0


def test_replies_that_outlast_the_drain_get_an_error(build, tiny):
    with Server(build, tiny.path, "--drain", 0) as server:
        stream = server.client.completions.create(model="m", prompt="a", n=128, stream=True, extra_body=ENDLESS)
        server.process.send_signal(signal.SIGTERM)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)
        assert server.process.wait(300) == 0


# ---- Load ----


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="it reads memory from /proc")
def test_a_thousand_requests_leave_memory_flat(build, tiny):
    def ask(number):
        rng = random.Random(number)
        body = {"prompt": "ab" * rng.randrange(1, 6), "stream": rng.random() < 0.5, "ignore_eos": True}
        if number % 3 == 0:
            with server.send(body) as connection:
                return body["stream"] and rng.random() < 0.5 and connection.recv(1)
        text = server.post("/v1/completions", body | {"max_tokens": 2, "stream_options": {"include_usage": True}}).text
        assert '"completion_tokens":2' in text, text

    def settle(numbers):
        list(clients.map(ask, numbers))
        until(lambda: server.is_idle() and server.metric("connections") == 1)
        folder = Path(f"/proc/{server.process.pid}")
        kilobytes = int(re.search(r"RssAnon:\s*(\d+)", (folder / "status").read_text())[1])
        return kilobytes, sum(not file.is_char_device() for file in (folder / "fd").iterdir())  # those are the driver's

    with Server(build, tiny.path) as server, ThreadPoolExecutor(32) as clients:
        (early, early_files), (late, late_files) = settle(range(300)), settle(range(300, 1000))
        print(f"anonymous memory: {early} kB after 300 requests, {late} kB after 1,000")
        # AddressSanitizer holds on to freed memory and to ended threads, and looks for leaks itself at the exit.
        assert late - early < 2048 or "libasan" in Path(f"/proc/{server.process.pid}/maps").read_text()
        assert late_files <= early_files + 1  # the metrics' own connection may be open
        assert server.metric("responses_total", status="499") > 300


def test_the_load_generator(server):
    options = ["--port", server.port, "--streams", "1,3", "--tokens", 9, "--rounds", 1, "--warm-up", 0, "--json"]
    output = subprocess.check_output([sys.executable, ROOT / "tools/load.py", *map(str, options)])
    rows = [json.loads(line) for line in output.splitlines()]
    assert [(row["streams"], row["schema"], row["tokens"]) for row in rows] == [
        (n, s, 9) for n in (1, 3) for s in (0, 1)
    ]


# ---- Replicas ----


@pytest.fixture(scope="module")
def haproxy():
    """Its command, and the environment that the command needs."""
    folder = ROOT / ".deps/haproxy"
    if not (folder / "usr/sbin/haproxy").exists():
        subprocess.run([ROOT / "tools/setup-web.sh", folder, "haproxy"], check=True)
    libraries = [*folder.glob("usr/lib/*-linux-*"), *folder.glob("lib/*-linux-*")]
    return [folder / "usr/sbin/haproxy", "-db", "-f", ROOT / "deploy/haproxy.cfg"], ":".join(map(str, libraries))


def test_replicas_keep_their_conversations_and_survive_a_kill(build, tiny, haproxy):
    def replica_for(number, turns):
        text = f"Topic {number}"
        first = {"role": "user", "content": [{"type": "text", "text": text}] if number % 3 == 0 else text}
        messages = [{"role": "system", "content": "S"}] * (number % 2) + [first]
        messages += [{"role": "assistant", "content": f"{turns}"}, *HELLO] * turns
        return client.chat.completions.create(model="m", messages=messages, max_tokens=1).model

    with (
        Server(build, tiny.path, "--alias", "a") as a,
        Server(build, tiny.path, "--alias", "b") as b,
        socket.create_server(("127.0.0.1", 0)) as door,
    ):
        addresses = {
            "LISTEN": f"fd@{door.fileno()}",
            "REPLICA_A": f"127.0.0.1:{a.port}",
            "REPLICA_B": f"127.0.0.1:{b.port}",
        }
        env = {f"DUNLIN_{key}": value for key, value in addresses.items()} | {"LD_LIBRARY_PATH": haproxy[1]}
        proxy = subprocess.Popen(haproxy[0], env=env, pass_fds=[door.fileno()])
        client = a.client.with_options(base_url=f"http://127.0.0.1:{door.getsockname()[1]}/v1", timeout=120)
        try:
            homes = [replica_for(number, 0) for number in range(12)]
            assert set(homes) == {"a", "b"}
            for turns in (1, 2):
                assert [replica_for(number, turns) for number in reversed(range(12))] == homes[::-1]
            keyed = [
                client.completions.create(model="m", prompt=p, max_tokens=1, extra_headers={"X-Conversation-Id": "7"})
                for p in "abcdefgh"
            ]
            assert len({reply.model for reply in keyed}) == 1

            with client.completions.create(model="m", prompt="a", stream=True, extra_body=ENDLESS) as stream:
                next(stream)  # the proxy passes chunks on as they come, and a hang-up too
            until(lambda: a.is_idle() and b.is_idle())

            a.process.kill()
            a.process.wait()
            assert {replica_for(number, 1) for number in range(12)} == {"b"}  # the client does not retry
        finally:
            proxy.terminate()
            proxy.wait()
