"""hf:owner/name, against a mock hub, against huggingface_hub's use of the same cache, and against the real hub."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import models
import pytest
from conftest import REAL_MODEL
from file_kit import HTML, POINTER
from mock_hub import REPO, MockHub
from runners import ARGUMENT, FORMAT, FULL, IO, UNSUPPORTED, Probe
from server_kit import until

NAME = f"hf:{REPO}"
WEIGHTS = "model.safetensors"


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The files of a small model, by form."""

    def files(form):
        folder = tmp_path_factory.mktemp(form)
        models.write(models.make("mistral"), form, folder)
        return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}

    return {form: files(form) for form in ("f32", "bf16-sharded", "gguf-floats", "gguf-split")}


@pytest.fixture
def hub(samples):
    with MockHub() as hub:
        hub.files = dict(samples["f32"])
        yield hub


@pytest.fixture
def client(build, hub, tmp_path):
    return Probe(build, {"HF_ENDPOINT": hub.url + "/", "HOME": str(tmp_path)})


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub"


# ---- What is fetched ----


def test_only_the_files_needed(client, hub, cache, samples):
    needed = samples["bf16-sharded"]
    hub.files = needed | {"README.md": b"hi", "consolidated.safetensors": b"x", "onnx/model.onnx": b"x", "a.gguf": b"x"}
    path, reports = client.pull(NAME)
    assert path == cache / "models--owner--name" / "snapshots" / hub.commit
    assert {file.name: file.read_bytes() for file in path.iterdir()} == needed
    assert sorted(hub.downloads) == sorted((name, 0) for name in needed)
    for name, data in needed.items():
        counts = [done for done, total, file in reports if file == name and total == len(data)]
        assert counts == sorted(set(counts)) and counts[-1] == len(data)
    hub.requests.clear()
    assert client.open(NAME) == client.open(path)
    assert not hub.requests


def test_an_unsupported_model_is_refused_before_its_weights(client, hub):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    client.refuses(NAME, status=UNSUPPORTED, says="architecture mamba")
    assert hub.downloads == [("config.json", 0)]


@pytest.mark.parametrize(
    "suffix, expected",
    [
        ("", "m-Q4_K_M.gguf"),
        (":q4_k", "m-Q4_K.gguf"),
        (":F16", "m.f16.gguf"),
        (":UD-Q4_K_M", "m-UD-Q4_K_M.gguf"),
        (":Q4_0", "m-Q4_0-imat é#.gguf"),
        (":Q8_0", "Q8_0/m-Q8_0-00001-of-00003.gguf"),
    ],
)
def test_quant_picks_a_gguf(client, hub, samples, suffix, expected):
    names = ["mmproj-F16", "m-BF16", "m-UD-Q4_K_M", "m-IQ4_0", "m-Q4_K_M", "m-Q4_K", "m.f16", "m-Q4_0-imat é#"]
    hub.files = {f"{name}.gguf": samples["gguf-floats"]["model.gguf"] for name in names}
    parts = {name.replace("model", "Q8_0/m-Q8_0"): data for name, data in samples["gguf-split"].items()}
    hub.files |= parts | {"config.json": b"{}"}
    path, _ = client.pull(NAME + suffix)
    assert str(path).endswith(f"{hub.commit}/{expected}")
    assert [name for name, _ in hub.downloads] == (list(parts) if expected in parts else [expected])
    hub.requests.clear()
    assert client.open(NAME + suffix)["architecture"] == "llama" and not hub.requests


def test_no_such_quant(client, hub, samples):
    client.refuses(NAME + ":Q4_0", status=ARGUMENT, says="has no GGUF model")
    hub.files = {"m-Q8_0.gguf": samples["gguf-floats"]["model.gguf"]}
    assert client.pull(NAME)[0].name == "m-Q8_0.gguf"
    hub.files |= {"m-Q5_K_M.gguf": b"x", "mmproj-F16.gguf": b"x"}
    client.refuses("--pull", NAME, status=ARGUMENT, says="no Q4_K_M file: name one of Q8_0, Q5_K_M")
    client.refuses(NAME + ":F16", status=ARGUMENT, says="no F16 file")


@pytest.mark.parametrize("name", ["hf:", "hf:name", "hf:a/b/c", "hf:../b", "hf:a/..", "hf:a/b?c", "hf:a--b/c", "a/b"])
def test_bad_names(client, hub, name):
    client.refuses("--pull", name, status=ARGUMENT, says="hf:owner/name")
    assert not hub.requests


def test_an_update_replaces_the_old_commit_only_once_it_is_whole(client, hub):
    assert client.open(NAME)["max_context"] == 512
    hub.files["config.json"] = json.dumps(
        json.loads(hub.files["config.json"]) | {"max_position_embeddings": 99}
    ).encode()
    hub.files["generation_config.json"] = b"{}"
    hub.served["generation_config.json"] = HTML
    client.refuses("--pull", NAME, status=FORMAT, says="HTML page")
    assert client.open(NAME)["max_context"] == 512
    hub.served.clear()
    client.pull(NAME)
    assert client.open(NAME)["max_context"] == 99
    assert hub.downloads.count((WEIGHTS, 0)) == 1


# ---- Failures ----


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_download_resumes(client, hub, cache, ranges):
    hub.stop_after = 100_000
    client.refuses(NAME, status=IO, says=f"cut short at 400000 of {len(hub.files[WEIGHTS])} bytes")
    hub.check_cache(cache)
    hub.stop_after, hub.ranges = None, ranges
    path, _ = client.pull(NAME)
    assert hub.downloads[-1] == (WEIGHTS, 400_000 if ranges else 0)
    assert (path / WEIGHTS).read_bytes() == hub.files[WEIGHTS]


@pytest.mark.parametrize("file", [WEIGHTS, "config.json"])
@pytest.mark.parametrize(
    "damage, says",
    [
        (lambda data: HTML, "HTML page"),
        (lambda data: HTML.ljust(len(data)), "HTML page"),
        (lambda data: POINTER, "Git LFS pointer"),
        (lambda data: data + b" ", "more than the file's"),
        (lambda data: b'{"error": "busy"}', "less than the file's"),
        (lambda data: bytes(len(data)), "no such kind of file"),
    ],
)
def test_a_wrong_file_is_not_cached(client, hub, cache, file, damage, says):
    hub.served[file] = damage(hub.files[file])
    client.refuses(NAME, status=FORMAT, says=says)
    hub.check_cache(cache)
    hub.served.clear()
    assert (client.pull(NAME)[0] / file).read_bytes() == hub.files[file]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize("resumed", [False, True])
def test_one_wrong_bit_is_not_cached(client, hub, cache, resumed):
    data = hub.files[WEIGHTS]
    if resumed:  # the damage is in the part that an earlier process left
        hub.stop_after = 100_000
        client.refuses(NAME, status=IO, says="try again to resume")
        [part] = cache.glob("*/blobs/*.incomplete")
        part.write_bytes(flipped(part.read_bytes(), 200_000))
    else:
        hub.served[WEIGHTS] = flipped(data, len(data) - 1)
    hub.stop_after = None
    client.refuses(NAME, status=FORMAT, says=f"{WEIGHTS}: it is damaged, for its SHA-256 is not the hub's")
    hub.check_cache(cache)
    hub.served.clear()
    assert (client.pull(NAME)[0] / WEIGHTS).read_bytes() == data


def test_one_wrong_bit_in_a_small_file_is_not_cached(client, hub, cache):
    data = hub.files["config.json"]
    hub.served["config.json"] = flipped(data, data.index(b"512"))
    client.refuses(NAME, status=FORMAT, says="config.json: it is damaged, for its SHA-1 is not the hub's")
    hub.check_cache(cache)


def test_a_pull_that_is_killed_hands_over_to_one_that_waits(client, hub, cache):
    hub.stop_after = 100_000
    hub.hang_up.clear()
    command = [client.program, "--pull", NAME]
    with subprocess.Popen(command, env=client.env, stderr=subprocess.DEVNULL) as first, ThreadPoolExecutor() as pool:
        try:
            until(lambda: [part.stat().st_size for part in cache.glob(f"*/blobs/{'?' * 64}.*")] == [100_000])
            hub.stop_after = None
            hub.requests.clear()
            second = pool.submit(client.pull, NAME)
            until(lambda: hub.requests)
            hub.check_cache(cache)
            assert not list(cache.glob("*/refs/*"))
        finally:
            first.kill()
        assert (second.result()[0] / WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert [start for name, start in hub.downloads if name == WEIGHTS] == [0, 100_000]


@pytest.mark.parametrize("room", [0, 512, 100_352])  # the list of files fails; config.json; the weights
def test_a_full_disk(client, hub, cache, room):
    program = client.program
    client.program = "/bin/sh"
    limited = f'trap "" XFSZ; ulimit -f {room // 512}; exec "$@"'
    client.refuses("-c", limited, "sh", program, NAME, status=IO, says="File too large")
    hub.check_cache(cache)
    assert not list(cache.glob("*/refs/*")) and not list(cache.rglob("*.tmp"))
    client.program = program
    assert (client.pull(NAME)[0] / WEIGHTS).read_bytes() == hub.files[WEIGHTS]
    assert hub.downloads[-1] == (WEIGHTS, room if room > 512 else 0)


def test_the_most_redirects(client, hub):
    hub.detours = 10
    client.refuses(NAME, status=IO, says="(10) redirects")
    hub.detours = 9
    assert (client.pull(NAME)[0] / WEIGHTS).read_bytes() == hub.files[WEIGHTS]


@pytest.mark.skipif(not FULL, reason="it waits for five minutes")
@pytest.mark.parametrize("scheme, says", [("https", "after 15"), ("http", "300 seconds")], ids=["handshake", "reply"])
def test_a_hub_that_never_answers(client, scheme, says):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client.env["HF_ENDPOINT"] = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
        client.refuses(NAME, status=IO, says=says)


def test_an_error_page_does_not_cost_what_was_fetched(client, hub):
    hub.stop_after = 100_000
    client.refuses(NAME, status=IO, says="try again to resume")
    hub.stop_after, hub.served = None, {WEIGHTS: HTML}
    client.refuses(NAME, status=FORMAT, says="HTML page")
    hub.served.clear()
    client.pull(NAME)
    assert hub.downloads[-1] == (WEIGHTS, 400_000)


def test_a_blob_cut_in_the_cache_is_fetched_again(client, hub):
    path, _ = client.pull(NAME)
    os.truncate(path / WEIGHTS, 1000)
    client.open(NAME)
    assert (path / WEIGHTS).read_bytes() == hub.files[WEIGHTS]


def test_refusals_by_the_hub(client, hub):
    client.refuses("hf:owner/other", status=IO, says="HTTP 404")
    hub.api_reply = HTML
    client.refuses(NAME, status=IO, says="answered with an HTML page")
    hub.token = "secret"
    client.refuses(NAME, status=IO, says="HTTP 401: it does not exist, or it is private or gated and needs HF_TOKEN")
    client.env["HF_TOKEN"] = "wrong"
    client.refuses(NAME, status=IO, says="the token gives no access")


def test_names_from_the_hub_stay_in_the_cache(client, hub, samples, tmp_path):
    hub.listed[WEIGHTS] = {"lfs": {"oid": "../../../../escaped"}}
    client.refuses(NAME, status=IO, says="makes no sense")
    hub.files = {"../../../../escaped-Q4_0.gguf": samples["gguf-floats"]["model.gguf"]}
    client.refuses(NAME + ":Q4_0", status=ARGUMENT, says="has no GGUF model")
    hub.api_reply = b'{"sha": "../../../escaped"}'
    client.refuses(NAME, status=IO, says="named no commit")
    assert not list(tmp_path.rglob("escaped*"))


def test_pulls_at_once_fetch_each_file_once(client, hub, cache):
    with ThreadPoolExecutor(4) as pool:
        assert len({path for path, _ in pool.map(client.pull, [NAME] * 4)}) == 1
    assert sorted(hub.downloads) == sorted((name, 0) for name in hub.files)
    hub.check_cache(cache)


# ---- The environment ----


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(client, hub, cache, source):
    hub.token, hub.pages_elsewhere = "secret", True
    if source == "file":  # another port is another origin too
        hub.storage_url = hub.storage_url.replace("localhost", "127.0.0.1")
    cache.mkdir(parents=True)
    (cache.parent / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n" if source == "file" else b"stale")
    client.env |= {"HF_TOKEN": "secret"} if source == "variable" else {}
    client.pull(NAME)
    assert {(to_storage, token) for to_storage, _, token in hub.requests} == {(False, "Bearer secret"), (True, None)}


def test_where_the_cache_is(client, tmp_path):
    for variable, value, expected in [
        ("XDG_CACHE_HOME", f"{tmp_path}/a", "a/huggingface/hub"),
        ("HF_HOME", "~/b é", "b é/hub"),
        ("HF_HUB_CACHE", f"{tmp_path}/c", "c"),
    ]:
        client.env[variable] = value
        assert client.pull(NAME)[0].parents[2] == tmp_path / expected


def test_offline(client, hub):
    offline = Probe(client.program.parents[1], client.env | {"HF_HUB_OFFLINE": "True"})
    offline.refuses(NAME, status=IO, says="it is not in the cache (HF_HUB_OFFLINE is set)")
    path, _ = client.pull(NAME)
    hub.requests.clear()
    assert offline.pull(NAME) == (path, [])
    (path / WEIGHTS).resolve().unlink()
    offline.refuses(NAME, status=IO, says=f"{WEIGHTS} is not in the cache")
    assert not hub.requests


# ---- huggingface_hub ----


def test_huggingface_hub_uses_what_dunlin_fetched(client, hub, cache):
    path, _ = client.pull(NAME)
    hub.downloads.clear()
    for options in ({"local_files_only": True}, {"endpoint": hub.url, "token": False}):
        assert Path(huggingface_hub.snapshot_download(REPO, cache_dir=cache, **options)) == path
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not hub.downloads and not scan.warnings
    assert scan.size_on_disk == sum(map(len, hub.files.values()))


def test_dunlin_uses_what_huggingface_hub_fetched(client, hub, cache):
    path = huggingface_hub.snapshot_download(REPO, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert client.open(NAME) == client.open(path) and not hub.requests


def test_a_cache_with_no_list_of_files(client, hub, cache, samples):
    hub.files["sub/m-Q4_0.gguf"] = samples["gguf-floats"]["model.gguf"]
    for file in ("config.json", WEIGHTS, "sub/m-Q4_0.gguf"):
        huggingface_hub.hf_hub_download(REPO, file, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert client.open(NAME + ":Q4_0")["interleaved"] and not hub.requests
    hub.downloads.clear()
    expected = client.open(NAME)
    assert hub.downloads == [("generation_config.json", 0)]
    shutil.rmtree(cache / "models--owner--name" / "trees")
    hub.close()
    assert client.open(NAME) == expected
    client.refuses("--pull", NAME, status=IO, says="cannot list the repository")


def test_the_real_hub(build, real_model, tmp_path):
    path, _ = Probe(build, os.environ | {"HF_HUB_CACHE": str(tmp_path)}).pull(f"hf:{REAL_MODEL}")
    assert path.name == real_model.name
    assert {"config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"} <= {file.name for file in path.iterdir()}
    for file in path.iterdir():
        assert file.readlink() == (real_model / file.name).readlink()
    assert hashlib.sha256((path / WEIGHTS).read_bytes()).hexdigest() == (path / WEIGHTS).resolve().name
    shutil.rmtree(tmp_path)
