"""The dunlin program, as people and scripts use it."""

import fcntl
import json
import os
import pty
import re
import select
import signal
import string
import subprocess
import termios
import time

import models
import numpy as np
import pytest
import tokenizers
import torch
import transformers

COMMANDS = ["run", "chat", "eval", "tokenize", "bench", "pull", "info"]
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role[0] + m.content }}<|end|>{% endfor %}<|turn|>a"
CONTROLS = "\x1b[2J\x07\x9b\r"
STATISTICS = re.compile(r"\[prompt: (\d+) tokens, (\d+) cached, .*; reply: (\d+) tokens, [^;\]]*(?:; (.*))?\]")


class Tiny:
    """A random model with a token for each byte. It says only the tokens `says`, and never stops by itself."""

    def __init__(self, folder, says=string.ascii_letters):
        byte_level = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        spelt = [byte_level.pre_tokenize_str(text)[0][0] for text in says]
        words = dict.fromkeys(["<|turn|>", "<s>", "<|end|>", *sorted(byte_level.alphabet()), *spelt])
        vocabulary = {word: i for i, word in enumerate(words)}
        core = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        core.pre_tokenizer, core.decoder = byte_level, tokenizers.decoders.ByteLevel()
        core.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
        core.add_special_tokens(list(words)[:3])
        self.tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, bos_token="<s>", eos_token="<|end|>", chat_template=TEMPLATE
        )
        self.model = models.make("llama-biased", vocab_size=len(words), max_position_embeddings=8192)
        self.model.lm_head.weight[[i for word, i in vocabulary.items() if word not in spelt]] = 0
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self.path = folder

    def chat_ids(self, *turns, system=None):
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        return self.tokenizer.apply_chat_template(messages)["input_ids"]

    def assert_continues(self, prompt, text):
        assert_greedy(self.model, prompt, self.tokenizer.encode(text, add_special_tokens=False))


def assert_greedy(model, prompt, reply):
    """Each token of the reply is the reference's likeliest, near ties aside. The logits' spread is about 1."""
    logits = models.logits(model, prompt + reply)[len(prompt) - 1 : -1]
    assert reply and (logits.max(1) - logits[range(len(reply)), reply]).max() < 0.05


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("a modèl"))


@pytest.fixture(scope="module")
def dunlin(build):
    def run(*words, status=0, stdin=b"", **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": 600} | options
        done = subprocess.run([build / "dunlin", *map(str, words)], input=stdin, check=False, **options)
        done.out, done.err = (done.stdout or b"").decode(), done.stderr.decode()
        assert done.returncode == status, done.err
        return done

    return run


def errors(done):
    return [line for line in done.err.splitlines() if line.startswith("dunlin: ")]


def statistics(text):
    """Prompt tokens, cached tokens, reply tokens and why it ended, for each reply."""
    return [(int(a), int(b), int(c), why) for a, b, c, why in STATISTICS.findall(text)]


# ---- The command line ----


def test_help_and_version(dunlin):
    assert re.match(r"dunlin \d+\.\d+\.\d+ ", dunlin("--version").out)
    overview = dunlin("--help").out
    for command in COMMANDS:
        assert f"\n  {command} " in overview and f"Usage: dunlin {command} " in dunlin(command, "--help").out
    assert "--top-k" in dunlin("chat", "-h").out and "--top-k" not in dunlin("eval", "-h").out


def test_the_manual_has_every_option(dunlin, pytestconfig):
    manual = (pytestconfig.rootpath / "docs/cli.md").read_text()
    options = {name for command in COMMANDS for name in re.findall(r"(?m)^  (-[-\w]+)", dunlin(command, "-h").out)}
    assert {name for name in options if not re.search(f"`{name}[ `]", manual)} == {"-h"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "no command"),
        ("walk", "unknown command 'walk'"),
        ("run -p a", "needs a MODEL"),
        ("run m", "exactly one of -p, -f and --ids"),
        ("run m -p a --ids 1", "exactly one of"),
        ("run m n -p a", "unexpected argument 'n' after the model 'm'; a prompt follows -p"),
        ("run m -p", "-p needs a value"),
        ("run m -p a --tmp=1", "no option --tmp"),
        ("run m -p a --raw=1", "--raw takes no value"),
        ("run m -p a --raw --system b", "--system does not go with --raw"),
        ("run m -p a -n 3x", "-n: '3x'"),
        ("run m -p a -n -1", "-n: '-1'"),
        ("run m -p a --context 4294967296", "--context: '4294967296'"),
        ("run m -p a --seed 18446744073709551616", "--seed"),
        ("run m -p a --temp nan", "--temp: 'nan'"),
        ("run m -p a --top-p 1.5", "from 0 to 1"),
        ("run m -p a --tier fast", "--tier: 'fast'"),
        ("run m -p a --kv f16,q4", "--kv: 'q4' is not one of: f16 q8_0"),
        ("run m -p a --quant q5_0", "--quant: 'q5_0'"),
        ("serve m --port 65536", "from 0 to 65535"),
        ("eval m --ids 1,,2", "--ids: ''"),
        ("eval m --ids 1 --temp 1", "eval has no option --temp"),
        ("bench m -p 8,", "-p: ''"),
        ("bench m -p none -d none", "no test"),
    ],
)
def test_a_wrong_command_line(dunlin, line, cause):
    done = dunlin(*line.split(), status=2)
    assert not done.out and done.err.splitlines() == errors(done) and len(errors(done)) == 1 and cause in done.err


def test_a_failure_is_one_line(dunlin, tiny, tmp_path):
    (tmp_path / "wide.txt").write_text("text", encoding="utf-16")
    for words, cause in [
        (["run", tmp_path / "none.gguf", "-p", "a"], "none.gguf"),
        (["run", tiny.path, "-f", tmp_path / "no\nfile"], "No such file"),
        (["run", tiny.path, "-f", tmp_path / "wide.txt"], "not UTF-8"),
        (["run", tiny.path, "--ids", "1,259"], "259 is past the vocabulary of 259"),
        (["run", tiny.path, "--raw", "-p", "a" * 16, "--context", 16], "17 tokens do not fit the context of 16"),
        (["run", tiny.path, "-p", "a", "--adapter", "no such adapter"], "no such adapter"),
        (["eval", tiny.path, "--ids", 1], "at least two tokens"),
        (["bench", tiny.path, "-p", 9000], "the context of 8192"),
        (["pull", "hf:no-slash"], "no-slash"),
    ]:
        done = dunlin(*words, status=1)
        assert not done.out and len(done.err.splitlines()) == len(errors(done)) == 1 and cause in done.err, done.err


def test_a_full_disk_is_a_failure(dunlin, tiny):
    with open("/dev/full", "wb") as full:
        for words in ["--help"], ["tokenize", tiny.path], ["run", tiny.path, "-p", "a"]:
            assert errors(dunlin(*words, status=1, stdout=full)) == [
                "dunlin: cannot write to stdout: No space left on device"
            ]


# ---- tokenize and info ----


def test_tokenize_takes_the_bytes_as_they_are(dunlin, real_model):
    tokenizer = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    tokenizer.encode_special_tokens = True
    for text in "", "\ufeffHello,\r\n wörld<|im_end|>\n":
        ids = tokenizer.encode(text, add_special_tokens=False).ids
        assert dunlin("tokenize", real_model, stdin=text.encode()).out == " ".join(map(str, ids)) + "\n"


def test_info(dunlin, tiny):
    assert re.search(r"Adapter 0 \(default\): .*\n(  .*\n)*  tier +(matrix|subgroup|baseline)\n", dunlin("info").out)
    out = dunlin("info", tiny.path, "--context", 100).out
    assert re.search(rf"parameters +{tiny.model.num_parameters()}\n", out)
    assert re.search(rf"F32 +{len(list(tiny.model.parameters()))} tensors", out)
    assert re.search(r"GPU memory .* for 100 tokens", out)


# ---- run ----


def test_run_uses_the_chat_template(dunlin, tiny, tmp_path):
    (tmp_path / "prompt").write_bytes("\ufeffTwo\r\nlinés".encode())
    done = dunlin("run", tiny.path, "-f", tmp_path / "prompt", "--system=Obey", "-n", 8)
    prompt = tiny.chat_ids("Two\nlinés", system="Obey")
    assert statistics(done.err) == [(len(prompt), 0, 8, "stopped at the token limit")]
    assert len(done.out) == 9 and "\x1b" not in done.err
    tiny.assert_continues(prompt, done.out[:-1])
    software = re.search(r"\(default\): .*\n  kind +software", dunlin("info").out)
    assert done.err.count("No GPU was found") == (1 if software else 0)


def test_run_raw_until_the_context_is_full(dunlin, tiny):
    done = dunlin("run", tiny.path, "--raw", "-p", "Once<|turn|>", "--context", 16, "--chunk", 1, "--checks")
    assert statistics(done.err)[0][3] == "the context is full"
    tiny.assert_continues(tiny.tokenizer.encode("Once<|turn|>"), done.out[:-1])


def test_run_a_model_with_no_tokenizer(dunlin, tmp_path):
    path, model = models.write(models.make("qwen2"), "gguf-floats", tmp_path)
    reply = dunlin("run", path, "--ids", "5,6,7", "-n", 6, "--tier", "baseline").out
    assert re.fullmatch(r"\d+( \d+){5}\n", reply)
    assert_greedy(model, [5, 6, 7], [int(word) for word in reply.split()])
    assert "has no tokenizer" in dunlin("run", path, "-p", "a", status=1).err
    assert "has no tokenizer" in dunlin("chat", path, status=1).err


def test_sampling_options(dunlin, tiny):
    def reply(*options):
        return dunlin("run", tiny.path, "-p", "a", "-n", 12, *options).out[:-1]

    first, again, other = (reply("--temp", 1, "--top-k", 9, "--seed", seed) for seed in (1, 1, 2))
    assert first == again != other
    for option in ("--top-p", 0.001), ("--min-p", 0.999):
        tiny.assert_continues(tiny.chat_ids("a"), reply("--temp", 1, *option))
    for option in "--presence-penalty", "--frequency-penalty":
        assert len(set(reply(option, -100))) == 1
    assert len(set(reply("--repeat-penalty", 100))) == 12


def test_the_real_model_answers(dunlin, real_model):
    done = dunlin("run", real_model, "--system", "Be brief.", "-p", "What is the capital of France?", "-n", 12)
    assert "Paris" in done.out


# ---- eval ----


def test_logits(dunlin, tiny, tmp_path):
    ids = models.token_ids(tiny.model, 9)
    done = dunlin("eval", tiny.path, "--ids", ",".join(map(str, ids)), "--logits", tmp_path / "rows")
    assert not done.out and os.listdir(tmp_path) == ["rows"]
    rows = np.fromfile(tmp_path / "rows", "<f4").reshape(len(ids), -1)
    np.testing.assert_allclose(rows, models.logits(tiny.model, ids), atol=0.05, equal_nan=False)


def test_logits_are_whole_or_absent(build, dunlin, tiny, tmp_path):
    assert "No space left" in dunlin("eval", tiny.path, "--ids", "1,2", "--logits", "/dev/full", status=1).err
    (tmp_path / "rows").write_text("old")
    words = "eval", tiny.path, "--ids", ",".join(["5"] * 8000), "--chunk", "1", "--logits", tmp_path / "rows"
    with subprocess.Popen([build / "dunlin", *words], stderr=subprocess.PIPE) as process:
        while len(os.listdir(tmp_path)) == 1 and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert b"dunlin: interrupted\n" in process.stderr.read() and process.wait() == 1
    assert os.listdir(tmp_path) == ["rows"] and (tmp_path / "rows").read_text() == "old"


@pytest.mark.parametrize("context", [None, 16])
def test_perplexity(dunlin, tiny, tmp_path, context):
    text = "A dunlin is a small wader.\nIt breeds in the Arctic.\n"
    (tmp_path / "text").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    ids = tiny.tokenizer.encode(text, add_special_tokens=False)
    stride, loss = context - 1 if context else len(ids), 0
    for start in range(0, len(ids), stride):
        window = torch.tensor([[tiny.tokenizer.bos_token_id, *ids[start : start + stride]]])
        loss += tiny.model(window, labels=window).loss.item() * (window.numel() - 1)
    done = dunlin("eval", tiny.path, "-f", tmp_path / "text", *(["--context", context] if context else []))
    assert f"over {len(ids)} tokens in {-(-len(ids) // stride)} window" in done.err
    assert float(done.out) == pytest.approx(np.exp(loss / len(ids)), rel=2e-3)


# ---- bench ----


def test_bench(dunlin, tiny):
    report = json.loads(dunlin("bench", tiny.path, "-p", "40", "-d", "0,70", "-n", 4, "-r", 3, "--json").out)
    assert [(test["test"], test["tokens"]) for test in report["tests"]] == [("p40", 40), ("d0", 4), ("d70", 4)]
    assert report["repetitions"] == 3 and 75 <= report["context"] < 4096
    config = tiny.model.config
    matrices = sum(weight.numel() for weight in tiny.model.model.layers.parameters() if weight.ndim == 2)
    for test, keys in zip(report["tests"], [20.5, 3.5, 72.5], strict=True):
        assert 0 < test["min"] <= test["tokens_per_s"] <= test["max"]
        flops = 2 * matrices + keys * 4 * config.hidden_size * config.num_hidden_layers
        assert test["tflop_per_s"] * 1e12 / test["tokens_per_s"] == pytest.approx(flops)
    assert 0 < report["tests"][1]["gb_per_s"] and "gb_per_s" not in report["tests"][0]

    table = dunlin("bench", tiny.path, "-p", "none", "-n", 2, "-r", 1, "--temp", 1).out.splitlines()
    assert table[0].split()[:2] == ["test", "tokens/s"] and [row.split()[0] for row in table[1:]] == ["d0"]


# ---- chat ----


def test_chat_from_a_pipe_survives_a_message_past_the_context(dunlin, tiny):
    lines = "\ufeffOne\r\n\n" + "long" * 30 + "\nTwo\n/clear\nThree"
    options = "--temp", 0, "-n", 5, "--context", 64, "--system", "Obey"
    done = dunlin("chat", tiny.path, *options, stdin=lines.encode(), status=1)
    first, second, third = done.out.splitlines()
    prompts = [tiny.chat_ids(*turns, system="Obey") for turns in (["One"], ["One", first, "Two"], ["Three"])]
    for prompt, reply in zip(prompts, (first, second, third), strict=True):
        tiny.assert_continues(prompt, reply)
    counts = statistics(done.err)
    assert [count[0] for count in counts] == [len(prompt) for prompt in prompts]
    assert counts[0][1] == 0 and counts[1][1] >= len(prompts[0]) + 4
    (error,) = errors(done)
    assert "64" in error and str(len(tiny.chat_ids("One", first, "long" * 30, system="Obey"))) in error


class Terminal:
    """dunlin on a pseudo-terminal that controls it, in the "C" locale."""

    def __init__(self, build, *words):
        self.keyboard, device = pty.openpty()
        self.process = subprocess.Popen(
            [build / "dunlin", *map(str, words)],
            stdin=device,
            stdout=device,
            stderr=device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "EDITRC": os.devnull},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
        )
        os.close(device)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def read_through(self, pattern):
        while not (found := re.search(pattern, self.unread)):
            assert select.select([self.keyboard], [], [], 90)[0], self.unread
            self.unread += os.read(self.keyboard, 4096)
        text, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return text.decode()

    def type_at_prompt(self, keys):
        self.read_through(rb"(^|\n)> ")
        while termios.tcgetattr(self.keyboard)[3] & termios.ICANON:  # until the line editor has the terminal
            time.sleep(0.01)
        self.type(keys)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def interrupt_reply(self):
        """Presses Ctrl-C once the reply has begun. Returns its statistics."""
        self.read_through(rb"\r\n")
        self.read_through(rb"[a-zA-Z]")
        self.type("\x03")
        return statistics(self.read_through(rb"\[prompt.*\]"))[0]


def test_chat_on_a_terminal(build, tiny):
    with Terminal(build, "chat", tiny.path, "--temp", 0) as terminal:
        terminal.type_at_prompt("llöx\x7f\x01He\r")  # backspace, then to the start of the line
        prompt, _, count, why = terminal.interrupt_reply()
        assert (prompt, why) == (len(tiny.chat_ids("Hellö")), "interrupted")

        terminal.type_at_prompt("discarded")
        terminal.read_through(b"discarded")
        terminal.type("\x03")
        terminal.type_at_prompt("\x1b[A!\r")  # the last line again, and one more letter
        longer, cached, _, why = terminal.interrupt_reply()
        assert (longer, why) == (len(tiny.chat_ids("Hellö", "a" * count, "Hellö!")), "interrupted")
        assert cached >= prompt + count - 1

        terminal.type_at_prompt("\x04")
        assert terminal.process.wait(60) == 0


def test_a_model_cannot_control_the_terminal(build, dunlin, tmp_path):
    hostile = Tiny(tmp_path, says=[CONTROLS + letter for letter in string.ascii_letters])
    words = "run", hostile.path, "-p", "a", "-n", 3
    assert dunlin(*words).out.count(CONTROLS) == 3
    with Terminal(build, *words) as terminal:
        reply = terminal.read_through(rb"\r\n\[prompt").split("\r\n")[-2]
    assert re.search("(\ufffd\\[2J\ufffd\ufffd[a-zA-Z]){3}$", reply)
