"""`dunlin serve` on a free port of loopback, and a tiny model for it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time

import models
import openai
import tokenizers
import transformers
from prometheus_client.parser import text_string_to_metric_families

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\n' + m.content }}<|im_end|>{% endfor %}"
    "<|im_start|>assistant{{ '\n' }}"
)
HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"prompt": "a", "ignore_eos": True, "n": 128}  # far longer than any test


def byte_tokenizer(folder, *markers):
    """A token for each byte, and control tokens: those of ChatML, and `markers`."""
    words = ["<|im_start|>", "<s>", "<|im_end|>", *markers]
    vocabulary = {word: i for i, word in enumerate(words + sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    # As embedding models do, it closes a whole text with a token.
    core.post_processor = tokenizers.processors.TemplateProcessing("$A <|im_end|>", special_tokens=[("<|im_end|>", 2)])
    core.add_special_tokens(words)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="<|im_end|>", chat_template=CHATML
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


class Tiny:
    def __init__(self, folder):
        self.path, self.tokenizer = folder, byte_tokenizer(folder, "<think>", "</think>", "<tool_call>")
        sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
        self.model = models.make(
            "qwen2", vocab_size=len(self.tokenizer), num_hidden_layers=1, max_position_embeddings=8192, **sizes
        )
        self.model.save_pretrained(folder)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False)

    def bias(self, text, bias):
        return {str(i): bias for i in self.ids(text)}


def until(condition):
    """The condition's first true value. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def request(port, method, path, body=None, headers=None):
    """The whole response, with its body in `text`."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    try:
        connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
        response = connection.getresponse()
        response.text = response.read().decode()
        return response
    finally:
        connection.close()


def assert_error(response, status, *words):
    error = json.loads(response.text)["error"]
    assert response.status == status and set(error) == {"message", "type", "param", "code"}, error
    assert all(word in error["message"] for word in words), error
    return error


class Server:
    """Use it in a `with`, which also checks that it ends cleanly."""

    def __init__(self, build, model, *options, env=None, caps=()):
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        command = [*caps, build / "dunlin", "serve", model, "--port", "0", "--tier", "subgroup", *map(str, options)]
        with open(self._log.name, "a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | (env or {}))
        until(lambda: "Serving at" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.port = int(re.search(r"Serving at http://.*:(\d+)", self.log())[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        self.client.close()
        killed = self.process.poll() == -9
        self.process.terminate()
        try:
            assert killed or self.process.wait(120) == 0 or failed, self.log()
        finally:
            self.process.kill()
            self._log.close()

    def log(self):
        self._log.seek(0)
        return self._log.read()

    def get(self, path, **headers):
        return request(self.port, "GET", path, None, headers)

    def post(self, path, body, **headers):
        return request(self.port, "POST", path, body, headers)

    def send(self, body):
        """A socket on which a completion has been asked for, and nothing read."""
        text = json.dumps(body).encode()
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=300)
        connection.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(text), text))
        return connection

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return next((s.value for s in samples if s.name == f"dunlin_{name}" and s.labels == labels), None)

    def is_idle(self):
        return not any(map(self.metric, ("requests", "sequences_running", "sequences_waiting", "kv_pages_used")))
