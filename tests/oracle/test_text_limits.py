"""Input that is large, or made to be costly, is handled or refused under caps on processor time and memory."""

import itertools
import json
import random
import re
import string

import pytest
from caps import capped
from chat_kit import HELLO, case, ours
from runners import FORMAT, FULL, ROOT, UNSUPPORTED
from tokenizer_kit import SMALLEST, assert_fails, probe, save_json, with_model, with_splits

BODY = 8 << 20  # the server's default limit


def words(count):
    """The shortest ones, so that each but a letter is an earlier one and a letter."""
    each = (itertools.product(string.ascii_letters, repeat=size) for size in itertools.count(1))
    return ["".join(word) for word in itertools.islice(itertools.chain.from_iterable(each), count)]


def vocabulary(tokens, merges):
    changes = with_model(vocab={token: i for i, token in enumerate(tokens)}, merges=merges)
    return SMALLEST | changes | {"added_tokens": [], "post_processor": None}


# ---- Tokenizers ----


def test_ten_times_the_usual_vocabulary_and_prompt(build, tmp_path):
    tokens = words(2_600_000 if FULL else 500_000)
    files = save_json(tmp_path, vocabulary(tokens, [f"{t[:-1]} {t[-1]}" for t in tokens[52:]]))
    text = "".join(random.Random(1).choices(string.ascii_letters, k=1_300_000))  # one word
    request = json.dumps([{"text": text}]).encode()
    [ids] = capped([build / "tests/tokenizer_probe", *files], request, megabytes=128 + len(tokens) // 4000)
    assert "".join(tokens[i] for i in ids) == text and len(ids) < len(text) / 2


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(?=a*[bc])a|.", "match limit"),
        ("a*[bc]", "match limit"),
        ("(*NO_JIT)" + "()" * 200 + "(a|b)*[bc]", "limit"),
        (r"(a+)\1b", "back reference"),
    ],
)
def test_patterns_that_would_take_more_than_linear_time(build, tmp_path, pattern, cause):
    [result] = probe(build, save_json(tmp_path, SMALLEST | with_splits(pattern))).encode(["a" * 1_000_000])
    assert_fails(result, UNSUPPORTED, cause)


def test_tokens_and_merges_made_to_collide(build, tmp_path):
    def token_slot(token):
        hash = 2166136261
        for byte in token.encode():
            hash = (hash ^ byte) * 16777619 % 2**32
        return (hash ^ hash >> 15) % 2048

    def merge_slot(left, right):
        return (left << 24 ^ right) * 0x9E3779B97F4A7C15 % 2**64 >> 53

    tokens = [token for token in words(30000) if token_slot(token) < 100][:1000]
    assert_fails(probe(build, save_json(tmp_path, vocabulary(tokens, []))).describe(), FORMAT, "512 tokens collide")
    tokens = words(200)[52:]
    pairs = [(a, b) for (i, a), (k, b) in itertools.product(enumerate(tokens), repeat=2) if merge_slot(i, k) < 100][
        :1000
    ]
    data = vocabulary(tokens + [a + b for a, b in pairs], pairs)
    assert_fails(probe(build, save_json(tmp_path, data)).describe(), FORMAT, "512 merges collide")


def test_the_most_patterns(build, tmp_path):
    dunlin = probe(build, save_json(tmp_path, SMALLEST | with_splits("b", count=7)))  # ByteLevel has one too
    assert dunlin.encode(["ab" * 100_000]) == [[0, 1] * 100_000]


@pytest.mark.skipif(not FULL, reason="a file of 100 MB")
def test_too_many_merges(build, tmp_path):
    files = save_json(tmp_path, SMALLEST)
    files[0].write_text(json.dumps(SMALLEST | with_model(merges=["a b"] * (1 << 24)), separators=(",", ":")))
    assert_fails(probe(build, files).describe(), FORMAT, "the most is 16777215")


def test_long_added_tokens_that_almost_match(build, tmp_path):
    added = [{"id": 3, "content": "a" * 4095 + "b"}, {"id": 4, "content": "<x>", "lstrip": True, "rstrip": True}]
    dunlin = probe(build, save_json(tmp_path, SMALLEST | {"added_tokens": added, "post_processor": None}))
    assert dunlin.encode(["a" * 16384 + "b", (" " * 1000 + "<x>") * 1000]) == [[0] * 12289 + [3], [4] * 1000]


# ---- Templates ----


def builtins(kind):
    manual = (ROOT / "docs/chat-templates.md").read_text()
    return re.findall(r"`(\w+)`", re.search(rf"^\| {kind} \|.*", manual, re.MULTILINE)[0])


def test_a_template_at_its_limits(build):
    """test_chat_jinja.py goes past each."""
    name, depth = "a" * 128, 390
    code = "{% set NAME = range(100000) %}" + "{% if 1 %}" * depth + "{{ NAME | sum }}" + "{% endif %}" * depth
    [got] = ours(build, [case(code.replace("NAME", name).rjust(256 << 10, "."))])
    assert got["text"].lstrip(".") == str(sum(range(100000)))


def test_no_operation_escapes_the_meter(build):
    """Each is repeated on a large value until a limit, or its own error, ends the loop."""
    uses = [f"v | {name}" for name in builtins("filters")] + [f"v is {name}(v)" for name in ("in", "eq", "lt")]
    uses += [f"v.{name}({argument})" for name in builtins("string methods") for argument in ("", "v[:-1] ~ 1")]
    uses += ["v.keys()", "v.items()", "v[1:]", "v[::2]", "v[-1]", "v ~ v", "v + v", "v % 1", "[v] | map(attribute=v)"]
    values = ["'0' * 1000000", "' ' * 1000000", "[0] * 200000", "large"]
    pairs = list(itertools.product(values, uses))
    known = [(values[0], "v | int"), (values[0], "[v] | map(attribute=v)")]
    large = {str(i): i for i in range(20000)}
    for value, use in pairs if FULL else known + random.Random(1).sample(pairs, 8):
        loop = "{% for a in range(99999) %}{% for b in range(99999) %}{% set x = USE %}{% endfor %}{% endfor %}"
        template = "{% set v = " + value + " %}" + loop.replace("USE", use)
        cases = [case(template, **({"large": large} if value == "large" else {}))]
        [got] = capped([build / "tests/chat_probe"], json.dumps(cases).encode(), seconds=20, megabytes=384)
        assert got["error"].startswith("chat template, line 1"), use


def test_no_input_buys_a_template_more_than_the_highest_limits(build):
    def error(template):
        cases = [case(template, text="a" * BODY)]
        return capped([build / "tests/chat_probe"], json.dumps(cases).encode())[0]["error"]

    assert "300000000 steps" in error("{% for i in range(99999) %}{{ text == text }}{% endfor %}")
    assert "512000000 bytes" in error("{% for i in range(99999) %}{% set x = 'b' ~ text %}{% endfor %}")


# ---- Requests ----

TURN = [*HELLO, {"role": "assistant", "content": "word " * 200}]
CALLS = "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools }}"


def tools(count, parameters=None):
    return [{"function": {"name": f"f{i}", "parameters": parameters}} for i in range(count)]


def schema(schema):
    return {"response_format": {"type": "json_schema", "schema": schema}}


def nested(depth):
    return {"x": json.loads("[" * (depth - 1) + "]" * (depth - 1))}


def all_of(count):
    return schema({"allOf": [{"minLength": i} for i in range(count)]})


@pytest.fixture
def letters(tmp_path):
    return save_json(tmp_path, vocabulary([*map(chr, range(33, 127)), *"ĠĊĉ", "<end>"], []), {"eos_token": "<end>"})


@pytest.fixture
def send(build, letters):
    def run(body, template=CALLS, reply=""):
        cases = [{"template": template, "reply": reply, "seed": 1, "body": json.dumps({"messages": HELLO} | body)}]
        return capped([build / "tests/reply_probe", *letters], json.dumps(cases).encode())[0]

    return run


@pytest.mark.parametrize(
    ("make", "limit", "words"),
    [
        (nested, 64, "more than 64 deep"),
        (lambda count: {"tools": tools(count, {"required": ["a"]}), "tool_choice": "required"}, 512, "more than 512"),
        (lambda size: {"tools": [{"function": {"name": "f" * size}}]}, 128, "1 to 128"),
        (lambda count: {"stop": ["a" * 256] * count}, 64, "more than 64"),
        (lambda size: {"stop": "a" * size}, 256, "longer than 256"),
        (lambda count: {"n": count}, 128, "1 to 128"),
        (lambda size: schema({"title": "a" * (size - 12)}), 1 << 20, "past the limit"),
        (all_of, 16, "more than 16 schemas"),
        (lambda count: schema({"pattern": f"^a{{{count}}}$"}), 100000, "too large a count"),
        (lambda depth: schema({"pattern": "(" * depth + ")" * depth}), 32, "nested too deeply"),
        (lambda count: schema({"pattern": "[" + "a" * count + "]"}), 64, "too many ranges"),
    ],
)
def test_a_request_at_a_limit_and_past_it(send, make, limit, words):
    assert "error" not in send(make(limit))
    assert words in send(make(limit + 1))["error"]["message"]


def test_the_deepest_schema(build, letters):
    """Only the C API can give it: a request nests less."""
    lines = "".join('{"items":' * depth + '{"const":1}' + "}" * depth + "\n" for depth in (127, 128))
    at, past = capped([build / "tests/replies_probe", letters[0].parent, "walk", "1"], lines.encode())
    assert "text" in at and "nested more than 128 deep" in past["error"]


def test_the_largest_bodies(send):
    assert len(send({"messages": TURN * (BODY // 1100)})["ids"]) > BODY * 0.7
    assert "error" not in send({"chat_template_kwargs": {"x": [0] * (BODY // 3)}})
    assert "error" not in send({"messages": [HELLO[0] | {str(i): 0 for i in range(BODY // 14)}]})
    wide = {"properties": {str(i): {"pattern": "a"} for i in range(400)}}
    assert "too large" in send({"tools": tools(512, wide), "tool_choice": "required"})["error"]["message"]


@pytest.mark.parametrize(
    ("signs", "start", "run"),
    [
        ("", '<tool_call>{"a":', "{"),
        ("<tool_call><parameter=", "<tool_call><function=f0><parameter=a>", "</paramete"),
        ("<|tool_call>call:", "<|tool_call>call:f0{a:", "["),
        ("List of tools: <|im_start|>", "<|tool_call_start|>[f0(a=", "b"),
    ],
)
def test_a_reply_of_a_million_tokens_in_one_call(send, signs, start, run):
    got = send({"tools": tools(1)}, "{# " + signs + " #}" + CALLS, start + run * (1_000_000 // len(run)))
    assert got["outputs"][0]["choices"][0]["finish_reason"] in ("stop", "tool_calls")
