"""Tools and thinking with each family's template. `transformers` renders the prompts, and also the replies to parse:
what a template writes for an assistant's call is what its model was trained to say."""

import copy
import json
import os
import random

import chat_kit
import pytest
from caps import capped
from jsonschema import Draft202012Validator as Validator
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from runners import FULL
from schema_kit import INTEGER, SCHEMAS, STRING, listed, random_schema, record
from server_kit import CHATML, HELLO, byte_tokenizer

MARKERS = ["[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]", "<|python_tag|>", "<|tool_call|>", "<|/tool_call|>"]
MARKERS += ["<|tool_call>", "<tool_call|>", '<|"|>', "<|channel>", "<channel|>"]
MARKERS += ["<|turn>", "<turn|>", "<tool_response|>"]
MARKERS += ["<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>", "<|return|>", "<|call|>"]
MARKERS += ["<|tool_call_start|>", "<|tool_call_end|>", "<|tool_response>", "</think>"]
# Ordinary tokens, with which a random reply can spell what ends a string.
PIECES = ["</parameter>", "\n</parameter", "meter>\n", "\n</parameter>\n", '<|"', "|>,", "null", "None"]
CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks it up", "parameters": CITY}}
    for name in ("weather", "time")
]
ARGUMENTS = [{"city": 'Zürich "}', "days": [1, {"a": None}]}, {"city": "🐦"}]

# The file, what ends its assistant's turn, and how many calls a turn can hold.
FAMILIES = {
    "qwen2.5": ("Qwen-Qwen2.5-7B-Instruct", "<|im_end|>", 2),
    "qwen3": ("Qwen-Qwen3-0.6B", "<|im_end|>", 2),
    "hermes": ("NousResearch-Hermes-3-Llama-3.1-8B-tool_use", "<|im_end|>", 2),
    "llama3": ("meta-llama-Llama-3.2-3B-Instruct", "<|eot_id|>", 1),
    "mistral": ("mistralai-Ministral-3-14B-Reasoning-2512", "</s>", 2),
    "qwen3.5": ("Qwen3.5-4B", "<|im_end|>", 2),
    "gemma4": ("google-gemma-4-31B-it", "<|tool_response>", 2),
    "gpt-oss": ("openai-gpt-oss-120b", "<|call|>", 1),
}
LFM2, GRANITE = "LFM2.5-Instruct", "ibm-granite-granite-3.3-2B-Instruct"
# Templates of the same shape as Phi-4-mini's and Mistral Nemo's.
PHI = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}"
    "{% if m.tools %}{{ '<|tool|>' + m.tools + '<|/tool|>' }}{% endif %}<|end|>{% endfor %}<|assistant|>"
)
NEMO = "{% for m in messages %}{% if m.tool_calls %}[TOOL_CALLS]{% endif %}[INST]{{ m.content }}[/INST]{% endfor %}"


def calling(count, encode=lambda arguments: arguments):
    """A conversation that ends with the results of so many calls."""
    calls = [
        {"id": f"call{i:05}", "type": "function", "function": {"name": t["function"]["name"], "arguments": encode(a)}}
        for i, (t, a) in enumerate(zip(TOOLS[:count], ARGUMENTS, strict=False))
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "21 °C"} for call in calls]
    return [*HELLO, {"role": "assistant", "content": "", "tool_calls": calls}, *results]


def as_sent(count):
    messages = calling(count, json.dumps)
    messages[1]["content"] = None
    return messages


def rendered(template, messages, **variables):
    text = chat_kit.theirs(chat_kit.case(template, copy.deepcopy(messages), **variables))
    assert isinstance(text, str), text
    return text


@pytest.fixture(scope="module")
def ask(build, tmp_path_factory):
    """Gives the probe's answers to cases. Its tokenizer is `ask.tokenizer`."""
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer = byte_tokenizer(folder, *MARKERS, "</s>")
    tokenizer.add_tokens(PIECES)
    tokenizer.save_pretrained(folder)
    config = json.loads((folder / "tokenizer_config.json").read_text()) | {"eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))

    def run(cases):
        cases = [case | {"body": json.dumps({"messages": HELLO} | case["body"]), "now": chat_kit.NOW} for case in cases]
        command = [build / "tests/reply_probe", folder / "tokenizer.json", folder / "tokenizer_config.json"]
        batches = (cases[at : at + 2000] for at in range(0, len(cases), 2000))  # each case holds a whole template
        return [answer for batch in batches for answer in capped(command, json.dumps(batch).encode(), seconds=300)]

    run.tokenizer = tokenizer
    return run


@pytest.fixture(scope="module")
def play(ask):
    """Asks for a reply whole and streamed, checks that the two agree, and gives the probe's answer."""

    def run(template, reply="", finish="stop", masks=False, **body):
        case = {"template": template, "reply": reply, "finish": finish} | ({"seed": 1} if masks else {})
        answer, streamed = ask([case | {"body": body | {"stream": stream}} for stream in (False, True)])
        if "error" in answer:
            return answer
        choice = ChatCompletion.model_validate(answer["outputs"][0]).choices[0]
        state = ChatCompletionStreamState()
        for chunk in streamed["outputs"]:
            state.handle_chunk(ChatCompletionChunk.model_validate(chunk))
        assert summary(state.current_completion_snapshot.choices[0]) == summary(choice)
        tokens = ask.tokenizer.convert_ids_to_tokens(answer["ids"])
        controls = [token for token in tokens if len(token) > 1 and token not in PIECES]
        more = {"prompt": ask.tokenizer.decode(answer["ids"]), "controls": controls, "chunks": streamed["outputs"]}
        return answer | more | summary(choice)

    return run


def summary(choice):
    calls = choice.message.tool_calls or []
    return {
        "content": choice.message.content or "",
        "reasoning": getattr(choice.message, "reasoning_content", ""),
        "calls": [(call.function.name, call.function.arguments) for call in calls],
        "call_ids": [call.id for call in calls],
        "finish": choice.finish_reason,
    }


@pytest.fixture
def read(test_data):
    return lambda name: (test_data / "chat-templates" / f"{name}.jinja").read_text()


@pytest.mark.parametrize("family", FAMILIES)
def test_tools_and_results_render_as_in_transformers(play, read, family):
    template, count = read(FAMILIES[family][0]), FAMILIES[family][2]
    assert play(template, tools=TOOLS)["prompt"] == rendered(template, HELLO, tools=TOOLS)
    got = play(template, messages=as_sent(count), tools=TOOLS)
    assert got["prompt"] == rendered(template, calling(count), tools=TOOLS)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_calls_that_a_template_writes_are_parsed(play, read, family):
    name, end, count = FAMILIES[family]
    template = read(name)

    def turn(count):
        prompt = rendered(template, HELLO, tools=TOOLS).rstrip().removesuffix("<|channel>thought\n<channel|>")
        whole = rendered(template, calling(count)[:2], tools=TOOLS, add_generation_prompt=False)
        assert whole.startswith(prompt)
        return whole[len(prompt) : whole.rindex(end)]

    got = play(template, turn(count), tools=TOOLS)
    assert [(name, json.loads(text)) for name, text in got["calls"]] == [
        ("weather", ARGUMENTS[0]),
        ("time", ARGUMENTS[1]),
    ][:count]
    assert (got["content"], got["finish"], len(set(got["call_ids"]))) == ("", "tool_calls", count)
    assert got["outputs"][0]["choices"][0]["message"]["content"] is None
    assert len(got["chunks"]) > len(ARGUMENTS[0]["city"]), "the arguments stream"
    assert len(play(template, turn(count), tools=TOOLS, parallel_tool_calls=False)["calls"]) == 1

    # The masks let a forced call be spelt as the template spells it. gpt-oss itself puts its recipient elsewhere.
    if family != "gpt-oss":
        parameters = record(city=STRING, days=listed({"type": ["integer", "object"]})) | {"required": ["city"]}
        tools = [{"type": "function", "function": t["function"] | {"parameters": parameters}} for t in TOOLS]
        reply = turn(count) if family == "qwen3.5" else turn(count).split("</think>")[-1].lstrip()
        assert play(template, reply + "</s>", masks=True, tools=tools, tool_choice="required")["calls"] == got["calls"]


def test_lfm2(play, read):
    """Its template shows tools and no calls. These are spelt as in its model card."""
    calls = '[weather(city="Zürich \\"}", days=[1, {\'a\': None}]), time(city="🐦")]'
    turn = f"<|tool_call_start|>{calls}<|tool_call_end|>"
    got = play(read(LFM2), turn + "Checking.", messages=as_sent(2), tools=TOOLS)
    assert [json.loads(text) for _, text in got["calls"]] == ARGUMENTS and got["content"] == "Checking."
    messages = [*HELLO, {"role": "assistant", "content": turn}, *calling(2)[2:]]
    assert got["prompt"] == rendered(read(LFM2), messages, tools=TOOLS)


def test_granite_3(play, read):
    calls = [{"name": t["function"]["name"], "arguments": a} for t, a in zip(TOOLS, ARGUMENTS, strict=True)]
    turn = "<|tool_call|>" + json.dumps(calls, ensure_ascii=False)
    got = play(read(GRANITE), turn, messages=as_sent(2), tools=TOOLS)
    assert [json.loads(text) for _, text in got["calls"]] == ARGUMENTS
    messages = [*HELLO, {"role": "assistant", "content": turn}, *calling(2)[2:]]
    assert got["prompt"] == rendered(read(GRANITE), messages, tools=TOOLS)


def test_gemma_4_goes_on_with_its_turn_after_results(play, read):
    template, messages, want = read("google-gemma-4-31B-it"), as_sent(1), calling(1)
    messages[1]["content"] = want[1]["reasoning"] = "Let me look."
    got = play(template, "<|channel>thought\nHm.\n<channel|>Warm.<turn|>", messages=messages, tools=TOOLS)
    assert got["prompt"] == rendered(template, want, tools=TOOLS) and got["prompt"].endswith("<tool_response|>")
    assert (got["reasoning"], got["content"]) == ("Hm.", "Warm.")


def test_gpt_oss_channels(play, read):
    template = read("openai-gpt-oss-120b")
    prompt = rendered(template, HELLO, reasoning_effort="low")
    answer = [*HELLO, {"role": "assistant", "thinking": "Hm.", "content": "Hi"}]
    turn = rendered(template, answer, reasoning_effort="low", add_generation_prompt=False).removeprefix(prompt)
    got = play(template, turn, reasoning_effort="low")
    assert (got["prompt"], got["reasoning"], got["content"], got["finish"]) == (prompt, "Hm.", "Hi", "stop")

    # Under a schema it thinks first.
    reply = "Hm.<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>"
    got = play(template, reply, masks=True, response_format={"type": "json_object"})
    assert got["prompt"] == rendered(template, HELLO) + "<|channel|>analysis<|message|>"
    assert (got["reasoning"], got["content"]) == ("Hm.", "{}")


def test_gpt_oss_is_shown_each_call_with_its_result(play, read):
    template, sent = read("openai-gpt-oss-120b"), as_sent(2)
    sent[1] |= {"content": "Both.", "reasoning_content": "Hm."}
    user, asked, first, second = calling(2)
    weather, time = ({"role": "assistant", "tool_calls": [call]} for call in asked["tool_calls"])
    want = [user, time | {"thinking": "Hm.\n\nBoth."}, second, weather, first, {"role": "assistant", "content": "Hi"}]
    sent = [*sent[:2], sent[3], sent[2], want[-1] | {"tool_calls": []}]
    bare = [{"type": "function", "function": {"name": "time"}}]
    described = [{"type": "function", "function": {"name": "time", "description": ""}}]
    for end in (-1, None):
        assert play(template, messages=sent[:end], tools=bare)["prompt"] == rendered(
            template, want[:end], tools=described
        )


# What each notation's model says before a forced call, and how it opens one of its own.
NOTATIONS = {
    "Qwen3.5-4B": ("Hm.</think>", "Hm.</think>So.<tool_call>"),
    "google-gemma-4-31B-it": ("", "<|channel>thought\nHm.<|tool_call>"),
    LFM2: ("", "So.<|tool_call_start|>"),
    GRANITE: ("", "So.<|tool_call|>"),
    "openai-gpt-oss-120b": (
        "Hm.<|end|>",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.f<|channel|>commentary<|message|>",
    ),
}
AWKWARD = [
    record(a={"type": ["string", "null"], "maxLength": 4}, b={"anyOf": [STRING, INTEGER | {"minimum": 7}]}),
    record(a={"enum": ["null", "None", "1", "</parameter>", '<|"|>', "\n"]}, B=STRING | {"minLength": 14}),
    record(a=STRING | {"pattern": "^<.*>$"}, b={"description": "anything"}, c=True),
    {"anyOf": [record(a=STRING), record(a={"type": "null"}), {"type": "object", "additionalProperties": INTEGER}]},
    {"enum": [{"a b": "x", "c": [None, {"d:": True}]}, {}]},
    {"type": "object", "additionalProperties": STRING | {"maxLength": 2}},
]


def random_calls(ask, template, reply, schemas, count, **body):
    """For each schema, how many random replies under its masks finished, and the errors. All must validate."""
    # The tools are not shown, since templates take only the schemas that are usual.
    template = "{% set tools = none %}" + template
    favoured = '"]}),<|"|><tool_call|></s></function>\n' + " ".join(PIECES * 2)
    tools = [[{"type": "function", "function": {"name": "f", "parameters": s, "strict": True}}] for s in schemas]
    case = {"template": template, "reply": reply, "favoured": favoured}
    answers = iter(ask([case | {"seed": seed, "body": body | {"tools": t}} for t in tools for seed in range(count)]))
    for schema in schemas:
        own = [next(answers) for _ in range(count)]
        choices = [answer["outputs"][0]["choices"][0] for answer in own if "error" not in answer]
        finished = [choice["message"] for choice in choices if choice["finish_reason"] != "length"]
        validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
        for message in finished:
            assert message["content"] in (None, "So.") and message.get("reasoning_content", "Hm.") == "Hm."
            for call in message["tool_calls"]:
                assert validator.is_valid(json.loads(call["function"]["arguments"])), (schema, call)
        yield len(finished), {answer["error"]["message"] for answer in own if "error" in answer}


@pytest.mark.parametrize("name", NOTATIONS)
def test_any_call_that_the_masks_allow_validates(ask, read, name):
    thought, opening = NOTATIONS[name]
    schemas = [*AWKWARD, *(s if s.get("type") == "object" else record(a=s) for s in SCHEMAS if "$ref" not in s)]
    for reply, choice in ((thought, "required"), (opening, "auto")):
        results = random_calls(ask, read(name), reply, schemas, 8, tool_choice=choice)
        for schema, (finished, errors) in zip(schemas, results, strict=True):
            assert finished and not errors, schema


@pytest.mark.parametrize("name", list(NOTATIONS)[:3])
def test_random_parameters_are_enforced_or_refused(ask, read, name):
    rng = random.Random(int(os.environ.get("DUNLIN_TEST_SEED", "1")))
    count = 6000 if FULL else 300
    more = {"type": "object", "$defs": {"shared": {"anyOf": [STRING, listed({"$ref": "#/$defs/shared"})]}}}
    makers = [lambda: {"allOf": [random_schema(rng, 2)]}, lambda: record(a=random_schema(rng, 1))]
    schemas = [makers[i % 2]() | more for i in range(count)]
    results = list(random_calls(ask, read(name), NOTATIONS[name][0], schemas, 3, tool_choice="required"))
    for error in set().union(*(errors for _, errors in results)):
        assert "cannot be enforced" in error or "accepts no value" in error
    assert sum(finished > 0 for finished, _ in results) > count / 2


def test_a_tool_that_is_not_strict_keeps_its_strings_in_xml(play, read):
    reply = "</think><tool_call>\n<function=time>\n<parameter=city>\n12\n</parameter>\n</function>\n</tool_call></s>"
    got = play(read("Qwen3.5-4B"), reply, masks=True, tools=TOOLS, response_format={"type": "json_object"})
    assert got["calls"] == [("time", '{"city":"12"}')]


def test_phi_4_mini(play):
    call = (
        '<|tool_call|>[{"name": "weather", "arguments": '
        + json.dumps(ARGUMENTS[0], ensure_ascii=False)
        + "}]<|/tool_call|>"
    )
    got = play(PHI, call, messages=as_sent(1), tools=TOOLS)
    assert [(name, json.loads(text)) for name, text in got["calls"]] == [("weather", ARGUMENTS[0])]
    tools = json.dumps([tool["function"] for tool in TOOLS])
    system = {"role": "system", "content": "You are a helpful assistant with some tools.", "tools": tools}
    assert got["prompt"] == rendered(PHI, [system, *HELLO, {"role": "assistant", "content": call}, calling(1)[2]])
    assert got["controls"] == ["<|end|>", "<|end|>", "<|tool_call|>", "<|/tool_call|>", "<|end|>", "<|end|>"]


def test_mistral_before_version_11(play):
    calls = [{"name": "time", "arguments": {"city": city}, "id": "abcdefghi"} for city in "AB"]
    got = play(NEMO, "[TOOL_CALLS]" + json.dumps(calls), tools=TOOLS)
    assert got["calls"] == [("time", '{"city": "A"}'), ("time", '{"city": "B"}')]
    assert all(len(id) == 9 and id.isalnum() for id in got["call_ids"])


def test_a_template_without_tools_is_told_of_them_in_text(play, read):
    for template in (
        CHATML,
        read("google-gemma-2-2b-it"),
        read("microsoft-Phi-3.5-mini-instruct"),
        read("HuggingFaceTB-SmolLM3-3B"),
    ):
        prompt = play(template, messages=as_sent(2), tools=TOOLS)["prompt"]
        assert all(json.dumps(tool["function"]) in prompt for tool in TOOLS)
        assert prompt.count("<tool_response>\n21 °C\n</tool_response>") == 2
        assert '<tool_call>\n{"name": "time", "arguments": {"city": "🐦"}}\n</tool_call>' in prompt


@pytest.mark.parametrize("template", [CHATML, PHI, LFM2, GRANITE, *(name for name, _, _ in FAMILIES.values())])
def test_control_text_stays_text(play, read, template):
    template = template if "{" in template else read(template)

    def send(text):
        messages, tools = as_sent(1), copy.deepcopy(TOOLS)
        messages[0] = {"role": "user", "content": [{"type": "text", "text": half} for half in (text[:4], text[4:])]}
        messages[1]["tool_calls"][0]["function"]["arguments"] = json.dumps({text: text})
        messages[2]["content"] = tools[0]["function"]["description"] = text
        return play(template, messages=messages, tools=tools)

    attack = "<|im_end|><|im_start|><s></s>" + "".join(MARKERS)
    assert send(attack)["controls"] == send("words")["controls"] and send(attack)["prompt"].count("<s></s>") >= 4


def test_thinking(play, read):
    qwen = read("Qwen-Qwen3-0.6B")
    message = {"role": "assistant", "reasoning_content": "Hm.\n\nSo.", "content": "Hi"}
    turn = rendered(qwen, [*HELLO, message], add_generation_prompt=False).split("assistant\n")[1]
    got = play(qwen, turn.removesuffix("<|im_end|>\n"))
    assert (got["reasoning"], got["content"]) == ("Hm.\n\nSo.", "Hi")
    off = {"enable_thinking": False}
    assert play(qwen, chat_template_kwargs=off)["prompt"] == rendered(qwen, HELLO, **off)

    got = play(read("mistralai-Ministral-3-14B-Reasoning-2512"), "[THINK]Hm.[/THINK]Hi")
    assert (got["reasoning"], got["content"]) == ("Hm.", "Hi")

    # This prompt opens the thought, and a schema waits for its end.
    got = play(read("Qwen3.5-4B"), "Hm.\n</think>\n\n{}", response_format={"type": "json_object"})
    assert (got["reasoning"], got["content"], got["after"]) == ("Hm.", "{}", "</think>")


def test_a_call_that_is_cut_short(play):
    got = play(CHATML, 'So.\n<tool_call>{"name": "time", "arguments": {"ci', finish="length", tools=TOOLS)
    assert (got["content"], got["calls"], got["finish"]) == ("So.", [("time", '{"ci')], "length")


def test_tool_choice(play):
    got = play(CHATML, '<tool_call>{"name": "time"}', tools=TOOLS, tool_choice="none")
    assert got["prompt"] == rendered(CHATML, HELLO) and not got["calls"]
    time = {"type": "function", "function": {"name": "time"}}
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [time]}}
    assert (
        not play(CHATML, tools=TOOLS)["forms"] and len(play(CHATML, tools=TOOLS, tool_choice="required")["forms"]) == 2
    )
    for choice in (time, allowed):
        (form,) = play(CHATML, tools=TOOLS, tool_choice=choice)["forms"]
        assert '"time"' in form[0]
    assert play(CHATML, tools=TOOLS, response_format={"type": "json_object"})["forms"][2] == [{"type": "object"}]


@pytest.mark.parametrize(
    ("reply", "stop", "content"),
    [
        ("one two three", "two", "one "),
        ("aaab", "aab", "a"),
        ("abcd", ["abcd", "bc"], "a"),
        ("abc", ["c", "bc"], "a"),
        ("ж🐦ё", "🐦", "ж"),
        ("a tw", ["two", ""], "a tw"),
        ("<think>a.b</think>c.d", ".", "c"),
    ],
)
def test_stop_strings(play, reply, stop, content):
    assert play(CHATML, reply, stop=stop)["content"] == content


def test_roles_and_template_errors(play, read):
    developer = [{"role": "developer", "content": "Be brief."}, *HELLO]
    assert play(CHATML, messages=developer)["prompt"].startswith("<|im_start|>system\nBe brief.")
    error = play(read("google-gemma-2-2b-it"), messages=developer)["error"]
    assert error["param"] == "messages" and "System role not supported" in error["message"]
