"""The API through OpenAI's own clients: in depth on a tiny model beside `transformers`, and briefly on the real one."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import models
import numpy as np
import openai
import pydantic
import pytest
import torch
import transformers
from runners import HERE, ROOT
from schema_kit import record
from server_kit import HELLO, Server, Tiny, assert_error, until

CONTEXT = 2048
OPENAI_JS = "7.83.0"
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of completions


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return Tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def server(build, tiny):
    with Server(build, tiny.path, "--context", CONTEXT) as server:
        yield server


@pytest.fixture
def chat(server):
    return lambda messages=HELLO, **body: server.client.chat.completions.create(model="m", messages=messages, **body)


@pytest.fixture
def complete(server, tiny):
    """Its replies are letters, so that text and tokens correspond."""
    letters = tiny.bias("abcdefgh", 100)
    return lambda **body: server.client.completions.create(**{"model": "m", "logit_bias": letters} | body)


def joined(chunks, count=1):
    """The text and the finish reason of each choice of a stream."""
    texts, reasons = [""] * count, [None] * count
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        assert reasons[choice.index] is None
        texts[choice.index] += (choice.delta.content or "") if hasattr(choice, "delta") else choice.text
        reasons[choice.index] = choice.finish_reason
    return list(zip(texts, reasons, strict=True))


def log_softmax(model, ids):
    return torch.tensor(models.logits(model, ids)).log_softmax(-1).numpy()


# ---- Replies ----


def test_chat_and_its_logprobs_are_those_of_transformers(chat, tiny):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]}]
    body = {"temperature": 0, "max_completion_tokens": 6, "logprobs": True, "top_logprobs": 3}
    body |= {"messages": messages, "logit_bias": tiny.bias("abcdefgh", 100)}
    reply = chat(**body)
    (choice,), prompt = reply.choices, tiny.tokenizer.apply_chat_template(HELLO)["input_ids"]
    ids = tiny.ids(choice.message.content)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, choice.finish_reason) == (
        len(prompt),
        6,
        "length",
    )
    rows = log_softmax(tiny.model, prompt + ids)[len(prompt) - 1 :]
    for token, entry, row in zip(ids, choice.logprobs.content, rows[:-1], strict=True):
        assert row[token] > row[tiny.ids("abcdefgh")].max() - 0.05
        assert tiny.ids(entry.token) == [token] and bytes(entry.bytes) == entry.token.encode()
        assert entry.logprob == pytest.approx(row[token], abs=0.05)
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(np.sort(row)[:-4:-1], abs=0.05)

    *chunks, last = chat(**body, stream=True, stream_options={"include_usage": True})
    assert joined(chunks) == [(choice.message.content, "length")] and chunks[0].choices[0].delta.role == "assistant"
    assert "".join(e.token for c in chunks[:-1] for e in c.choices[0].logprobs.content) == choice.message.content
    assert last.choices == [] and last.usage.total_tokens == len(prompt) + 6
    assert len({chunk.id for chunk in chunks} | {last.id, reply.id}) == 2


def test_prompts_seeds_and_n(complete, tiny):
    body = {"prompt": ["x", "yz"], "n": 3, "max_tokens": 12}
    reply = complete(**body, seed=0)
    texts = [choice.text for choice in reply.choices]
    assert [choice.index for choice in reply.choices] == list(range(6)) and len(set(texts)) == 6
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (3, 72)
    assert joined(complete(**body, seed=0, stream=True), 6) == [(text, "length") for text in texts]
    assert complete(prompt=tiny.ids("yz"), max_tokens=12, seed=0).choices[0].text == texts[3]
    assert len({complete(prompt="x", max_tokens=12, seed=seed).choices[0].text for seed in (0, 1, -1, -1, None)}) == 5
    greedy = [complete(prompt="x", max_tokens=12, **how).choices[0].text for how in ({"temperature": 0}, {"top_p": 0})]
    assert greedy[0] == greedy[1]
    assert (
        joined(complete(prompt="x", n=70, max_tokens=1, temperature=0, stream=True), 70)
        == [(greedy[0][0], "length")] * 70
    )


def test_stop_strings_and_their_logprobs(complete):
    body = {"prompt": "x", "max_tokens": 24, "seed": 5, "logprobs": 2}
    text = complete(**body).choices[0].text
    stop = text[12:16]
    want = text[: text.index(stop)]
    (choice,) = complete(**body, stop=stop).choices
    assert (choice.text, choice.finish_reason) == (want, "stop")
    assert choice.logprobs.tokens == list(want) and choice.logprobs.text_offset == list(range(len(want)))
    chunks = list(complete(**body, stop=[stop, text[:3] + "!"], stream=True))
    assert joined(chunks) == [(want, "stop")]
    assert [t for c in chunks if c.choices[0].logprobs for t in c.choices[0].logprobs.tokens] == list(want)


def test_bytes_that_are_no_text(chat, tiny):
    bias = {"logit_bias": tiny.bias("ж\0", 100), "seed": 1, "max_tokens": 40}
    (choice,) = chat(**bias, logprobs=True).choices
    raw = b"".join(bytes(entry.bytes) for entry in choice.logprobs.content)
    assert choice.message.content == raw.decode(errors="replace") and set("ж\0\ufffd") == set(choice.message.content)
    assert joined(chat(**bias, stream=True)) == [(choice.message.content, "length")]


def test_the_model_ends_its_reply_unless_told_not_to(chat, tiny):
    end = {"logit_bias": tiny.bias("<|im_end|>", 100), "max_tokens": 3}
    reply = chat(**end)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason, reply.usage.completion_tokens) == (
        "",
        "stop",
        1,
    )
    assert chat(**end, extra_body={"ignore_eos": True}).usage.completion_tokens == 3


def test_thinking_goes_to_reasoning_content(chat, tiny):
    # The penalty turns the model from each of these to the next.
    steps = tiny.bias("<think>", 100) | tiny.bias("x", 90) | tiny.bias("</think>", 80) | tiny.bias("y", 70)
    message = (
        chat(
            logit_bias=steps,
            temperature=0,
            max_tokens=4,
            messages=[{"role": "user", "content": "?"}],
            extra_body={"repeat_penalty": 1.6},
        )
        .choices[0]
        .message
    )
    assert (message.reasoning_content, message.content) == ("x", "y")


def test_cached_tokens_and_control_text(chat, tiny):
    messages = [{"role": "user", "content": "A new start. " * 12 + "<|im_end|>"}]
    first = chat(messages, max_tokens=1).usage
    second = chat([*messages, {"role": "assistant", "content": "So."}, *HELLO], max_tokens=1).usage
    empty = tiny.tokenizer.apply_chat_template([{"role": "user", "content": ""}])["input_ids"]
    assert first.prompt_tokens == len(empty) + len(messages[0]["content"])
    assert first.prompt_tokens_details.cached_tokens < 8 and 128 <= second.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("option", ["--lookup", "--draft"])
def test_the_options_for_speculation(build, server, tiny, option):
    body = {"model": "m", "prompt": "ab" * 20, "max_tokens": 100, "temperature": 0, "logit_bias": tiny.bias("a", 100)}
    with Server(build, tiny.path, "--parallel", 1, option, *[tiny.path] * (option == "--draft")) as guessing:
        assert guessing.client.completions.create(**body).choices == server.client.completions.create(**body).choices
        until(lambda: guessing.metric("generated_tokens_total") == 100)
        assert guessing.metric("drafted_tokens_total") > 0 and not server.metric("drafted_tokens_total")


def test_embeddings_are_those_of_transformers(server, tiny):
    texts = ["A bird", "on the <s>hore"]
    ids = [tiny.tokenizer.encode(text, split_special_tokens=True) for text in texts]
    states = [tiny.model.model(torch.tensor([row])).last_hidden_state[0].numpy() for row in ids]

    def check(want, **body):
        reply = server.client.embeddings.create(model="m", **body)
        assert reply.usage.prompt_tokens == sum(map(len, ids)) and [item.index for item in reply.data] == [0, 1]
        want = np.array(want) / np.linalg.norm(want, axis=1, keepdims=True)
        np.testing.assert_allclose([item.embedding for item in reply.data], want, atol=0.01)

    for size in (64, 8, 9):  # the client asks for base64, and these differ in its padding
        check([state[-1, :size] for state in states], input=texts, dimensions=size)
    check([state[-1] for state in states], input=ids, encoding_format="float")
    check([state.mean(0) for state in states], input=texts, extra_body={"pooling": "mean"})


def test_an_embedding_model_saved_without_a_head(build, tiny, tmp_path):
    model = models.make("qwen3", vocab_size=len(tiny.tokenizer), num_hidden_layers=1).model
    model.save_pretrained(tmp_path)
    tiny.tokenizer.save_pretrained(tmp_path)
    want = model(torch.tensor([tiny.tokenizer.encode("A bird")])).last_hidden_state[0, -1].numpy()
    with Server(build, tmp_path, "--parallel", 1) as server:
        got = server.client.embeddings.create(model="m", input="A bird").data[0].embedding
    np.testing.assert_allclose(got, want / np.linalg.norm(want), atol=0.01)


# ---- Schemas and forced calls ----


SHORT = {"type": "string", "maxLength": 4}
SCHEMAS = [
    record(name=SHORT, age={"type": "integer", "minimum": 0, "maximum": 120}),
    record(kind={"enum": ["ж", 'a"b', 1.5, None]}, same={"const": [1, {"a": True}]}),
    record(x={"type": "number"}, ok={"type": "boolean"}),
    {"type": "array", "items": {"type": ["integer", "null"]}, "minItems": 2, "maxItems": 4},
    {"type": "object", "properties": {"a": SHORT, "b": {"type": "boolean"}}, "required": ["b"]},
    record(v={"anyOf": [SHORT, record(n={"type": "integer"}), {"type": "null"}]}),
    {"$defs": {"node": record(next={"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]})}, "$ref": "#/$defs/node"},
    {"type": "string", "minLength": 2, "maxLength": 6},
    {"type": "object", "additionalProperties": {"type": "boolean"}},
    record(),
]


def as_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "strict": True, "schema": schema}}


def test_two_hundred_sampled_replies_validate(chat, tiny):
    def ask(number):
        closing = tiny.bias('"}]', 4) | tiny.bias(",", 2) | tiny.bias("<|im_end|>", 4)
        return chat(response_format=as_format(SCHEMAS[number]), n=20, seed=number, logit_bias=closing, stop='"').choices

    texts = set()
    with ThreadPoolExecutor(2) as pool:
        for schema, choices in zip(SCHEMAS, pool.map(ask, range(len(SCHEMAS))), strict=True):
            for choice in choices:
                assert choice.finish_reason == "stop"
                jsonschema.validate(json.loads(choice.message.content), schema)
                texts.add(choice.message.content)
    assert len(texts) > 80


def test_json_object(chat, tiny):
    for choice in chat(response_format={"type": "json_object"}, n=8, seed=1, logit_bias=tiny.bias('"}]', 5)).choices:
        assert isinstance(json.loads(choice.message.content), dict)


def test_forced_calls_validate(server, tiny):
    schemas = {"first": SCHEMAS[0], "second.one": SCHEMAS[1], "bare": None}
    tools = [{"type": "function", "function": {"name": name, "parameters": p}} for name, p in schemas.items()]
    body = {
        "model": "m",
        "messages": HELLO,
        "tools": tools,
        "n": 8,
        "seed": 3,
        "logit_bias": tiny.bias("<|im_end|>", 1),
    }

    def names(**more):
        with server.client.chat.completions.create(**body, **more, stream=True) as chunks:
            state = openai.lib.streaming.chat.ChatCompletionStreamState()
            for chunk in chunks:
                state.handle_chunk(chunk)
        for choice in state.get_final_completion().choices:
            assert choice.finish_reason == "tool_calls" and not choice.message.content
            for call in choice.message.tool_calls:
                jsonschema.validate(json.loads(call.function.arguments), schemas[call.function.name] or record())
            yield [call.function.name for call in choice.message.tool_calls]

    free = list(names(tool_choice="required"))
    assert len({name for calls in free for name in calls}) > 1 and max(map(len, free)) > 1
    assert list(names(tool_choice={"type": "function", "function": {"name": "second.one"}})) == [["second.one"]] * 8


def test_strict_tools_take_over_once_the_model_opens_a_call(chat, tiny):
    tools = [{"type": "function", "function": {"name": "f", "strict": True, "parameters": SCHEMAS[1]}}]
    body = {"tools": tools, "n": 16, "seed": 2, "parallel_tool_calls": False, "max_tokens": 150}
    kinds = set()
    for choice in chat(**body, temperature=5, logit_bias=tiny.bias("ab<tool_call><|im_end|>", 100)).choices:
        kinds.add((bool(choice.message.content), choice.finish_reason))
        assert set(choice.message.content or "") <= set("ab")
        assert len(choice.message.tool_calls or []) == (choice.finish_reason == "tool_calls")
        for call in choice.message.tool_calls or []:
            jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[1])
    assert {(True, "stop"), (True, "tool_calls"), (False, "tool_calls")} <= kinds
    short = chat(tools=tools, max_tokens=5, logit_bias=tiny.bias("<tool_call>", 100))
    assert (short.usage.completion_tokens, short.choices[0].finish_reason) == (5, "length")


# ---- Errors ----

TOOL = {"type": "function", "function": {"name": "f"}}
UNENFORCEABLE = record(a={"type": "array", "uniqueItems": True})


@pytest.mark.parametrize(
    ("endpoint", "body", "param", "words"),
    [
        ("chat", {"messages": None}, "messages", "required"),
        ("chat", {"messages": []}, "messages", "empty"),
        ("chat", {"messages": ["a"]}, "messages[0]", "an object"),
        ("chat", {"messages": [{"role": "end", "content": "a"}]}, "messages[0].role", '"user"'),
        ("chat", {"messages": [{"role": "user"}]}, "messages[0].content", "required"),
        (
            "chat",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
            "text",
        ),
        (
            "chat",
            {"messages": [{"role": "assistant", "tool_calls": [TOOL]}]},
            "messages[0].tool_calls[0].function.arguments",
            "string",
        ),
        ("chat", {"temperature": "hot"}, "temperature", "from 0 to 100"),
        ("chat", {"top_p": 1.5}, "top_p", "from 0 to 1"),
        ("chat", {"max_tokens": 0}, "max_tokens", "from 1"),
        ("chat", {"n": 1.5}, "n", "integer"),
        ("chat", {"seed": 2**64}, "seed", "64 bits"),
        ("chat", {"stop": ["a", 1]}, "stop[1]", "string"),
        ("chat", {"stop": ["a"] * 65}, "stop", "64"),
        ("chat", {"stop": "a" * 257}, "stop", "256"),
        ("chat", {"logit_bias": {"262": 1}}, "logit_bias", "below 262"),
        ("chat", {"logit_bias": {"1": 101}}, "logit_bias", "-100 to 100"),
        ("chat", {"top_logprobs": 1}, "top_logprobs", "needs logprobs"),
        ("chat", {"functions": [{"name": "f"}]}, "functions", "not supported"),
        ("chat", {"tools": [TOOL, TOOL]}, "tools[1].function.name", "earlier"),
        ("chat", {"tools": [{"function": {"name": "<|im_end|>"}}]}, "tools[0].function.name", "a-z"),
        ("chat", {"tool_choice": "required"}, "tool_choice", "no tool"),
        ("chat", {"tool_choice": TOOL}, "tool_choice.function.name", "not among"),
        ("chat", {"response_format": {"type": "xml"}}, "response_format.type", "json_schema"),
        ("chat", {"response_format": as_format(UNENFORCEABLE)}, "response_format", "uniqueItems"),
        ("chat", {"response_format": {"type": "json_object"}, "ignore_eos": True}, "ignore_eos", "schema"),
        (
            "chat",
            {"tools": [{"function": {"name": "f", "parameters": UNENFORCEABLE}}], "tool_choice": "required"},
            "tools",
            "uniqueItems",
        ),
        (
            "chat",
            {"tools": [{"function": {"name": "f", "strict": True, "parameters": UNENFORCEABLE}}]},
            "tools",
            "unique",
        ),
        ("completions", {"prompt": ""}, "prompt", "no tokens"),
        ("completions", {"prompt": [1, 262]}, "prompt[1]", "below 262"),
        ("completions", {"prompt": ["a", "b"], "n": 128}, "prompt", "limit is 1"),
        ("completions", {"prompt": "a", "echo": True}, "echo", "not supported"),
        ("embeddings", {"input": ["a", ""]}, "input[1]", "empty"),
        ("embeddings", {"input": "a", "dimensions": 65}, "dimensions", "to 64"),
    ],
)
def test_a_wrong_field_is_named(server, endpoint, body, param, words):
    path = "/v1/chat/completions" if endpoint == "chat" else f"/v1/{endpoint}"
    for stream in (False, True):
        response = server.post(path, {"messages": HELLO, "stream": stream} | body)
        assert assert_error(response, 400, param, words)["param"] == param


def test_bodies_that_are_no_request(server):
    def nested(depth):
        return b'{"prompt":"a","max_tokens":1,"x":%s%s}' % (b"[" * (depth - 1), b"]" * (depth - 1))

    for body in (b"", b"{", b'{"prompt":"\xff"}', b'{"prompt":"\\ud800"}', b"]" * 1000):
        assert_error(server.post("/v1/completions", body), 400, "not JSON")
    assert_error(server.post("/v1/completions", b"[]"), 400, "an object")
    assert_error(server.post("/v1/completions", nested(65)), 400, "64 deep")
    assert_error(server.post("/v1/completions", nested(1000000)), 400, "64 deep")
    assert server.post("/v1/completions", nested(64)).status == 200


def test_a_body_as_windows_saves_it(server):
    clean = b'{"prompt":"a",\n"max_tokens":2,"temperature":0}\n'
    bodies = clean, b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n")
    expected, got = (json.loads(server.post("/v1/completions", body).text)["choices"] for body in bodies)
    assert got == expected


def test_the_edge_of_the_context(complete, chat):
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match=f"{CONTEXT + 1} tokens.* {CONTEXT}") as raised:
            complete(prompt="a" * (CONTEXT + 1), stream=stream)
        assert raised.value.code == "context_length_exceeded"
        with pytest.raises(openai.BadRequestError, match=f"holds {CONTEXT}"):
            chat([{"role": "user", "content": "a" * CONTEXT}], stream=stream)
    for ask in (lambda text: complete(prompt=text), lambda text: chat([{"role": "user", "content": text}])):
        with pytest.raises(openai.BadRequestError, match=f"at least 8333\\d tokens.* {CONTEXT}"):
            ask("a" * 1000000)  # refused untokenized: no token has more than 12 bytes
    (choice,) = complete(prompt="a" * CONTEXT).choices
    assert len(choice.text) == 1 and choice.finish_reason == "length"


# ---- The real model ----

SYSTEM = {"role": "system", "content": "Be brief."}
FRANCE = [SYSTEM, {"role": "user", "content": "What is the capital of France?"}]


class Place(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=8)


@pytest.fixture(scope="module")
def real(build, real_model):
    with Server(build, real_model, "--context", 1024, "--parallel", 2) as server:
        yield server


def test_the_python_client_on_the_real_model(real, real_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model)
    reference = transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(FRANCE, add_generation_prompt=True)["input_ids"]
    chat, body = real.client.chat.completions, {"model": "gpt-4o", "messages": FRANCE, "temperature": 0}

    reply = chat.create(**body, logprobs=True, max_tokens=16)
    (choice,) = reply.choices
    assert (
        "Paris" in choice.message.content
        and choice.finish_reason == "stop"
        and reply.usage.prompt_tokens == len(prompt)
    )
    ids = tokenizer.encode(choice.message.content)
    want = log_softmax(reference, prompt + ids)[range(len(prompt) - 1, len(prompt) + len(ids) - 1), ids]
    assert [entry.logprob for entry in choice.logprobs.content] == pytest.approx(want, abs=0.1)

    *chunks, last = chat.create(**body, stop="apita", stream=True, stream_options={"include_usage": True})
    assert joined(chunks) == [(choice.message.content.split("apita")[0], "stop")]
    assert last.usage.prompt_tokens_details.cached_tokens > 0

    text = real.client.completions.create(
        model="m", prompt="1, 2, 3,", max_tokens=2, n=2, seed=1, logit_bias={str(ids[0]): 100}
    )
    assert [choice.text for choice in text.choices] == [tokenizer.decode(ids[:1] * 2)] * 2

    assert isinstance(chat.parse(**body, response_format=Place).choices[0].message.parsed, Place)
    with chat.stream(
        **body, tools=[openai.pydantic_function_tool(Place)], tool_choice="required", parallel_tool_calls=False
    ) as stream:
        (call,) = stream.get_final_completion().choices[0].message.tool_calls
    assert isinstance(call.function.parsed_arguments, Place)

    state = reference.model(torch.tensor([tokenizer.encode("A bird")])).last_hidden_state[0, -1].detach().numpy()
    assert np.dot(
        real.client.embeddings.create(model="m", input="A bird").data[0].embedding, state
    ) > 0.995 * np.linalg.norm(state)


def test_the_javascript_client_on_the_real_model(real):
    folder = ROOT / ".deps" / f"openai-{OPENAI_JS}"
    if not (folder / "node_modules/openai").exists():
        options = ["--prefix", folder, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", *options, f"openai@{OPENAI_JS}"], check=True)
    env = os.environ | {"NODE_PATH": str(folder / "node_modules"), "OPENAI_BASE_URL": f"{real.url}/v1"}
    subprocess.run(["node", HERE / "openai_client.cjs"], env=env, check=True)
