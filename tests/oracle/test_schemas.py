"""Every finished reply under a JSON schema passes the `jsonschema` package."""

import json
import os
import random
import shutil
import subprocess

import models
import pytest
from jsonschema import Draft202012Validator as Validator

FULL = os.environ.get("DUNLIN_TEST_FULL") == "1"
FORMATS = ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"]
PATTERNS = [
    r"^[a-z]{2,5}$",
    r"^\d{3}-\d{2,}$",
    r"^(ab|c)+?\.[^\W\d]$",
    r"\w@\S",
    r'^[^"]{1,3}"\\\n$',
    r"^[\u00e0-\u20ac]{2}[^\x00-\u07ff]$|^😀.$",
    r"^(?:[-+]|\s)?[^\s\S]*[^\D]\x01$",
]


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def listed(items, **more):
    return {"type": "array", "items": items, **more}


STRING, INTEGER = {"type": "string"}, {"type": "integer"}
SCHEMAS = [
    {"type": "object"},
    {},
    record(name=STRING, age=INTEGER | {"minimum": 0, "maximum": 130}),
    record(**{'a"b\\': {"type": "boolean"}, "ключ": {"type": ["number", "null"]}}),
    {"type": "object", "properties": {"a": INTEGER, "b": STRING, "c": {"const": None}}, "required": ["b", "d"]},
    {"type": "object", "additionalProperties": {"enum": [1, 2]}, "propertyNames": {"pattern": "^[A-C]$"}},
    {"enum": ["red", "green", "é😀\n", 3.5, None, [1, {"a": 2}]]},
    {"type": "string", "enum": ["a", "abc", 1], "minLength": 2},
    STRING | {"minLength": 3, "maxLength": 5},
    {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.1},
    INTEGER | {"exclusiveMinimum": 987654321},
    listed(INTEGER | {"maximum": -7}, minItems=2, maxItems=3),
    {"type": "array", "prefixItems": [STRING, {"type": "null"}], "items": False, "minItems": 1},
    {"anyOf": [record(x=INTEGER), record(x=STRING), listed({"type": "boolean"})]},
    {"oneOf": [record(kind={"const": "cat"}, lives=INTEGER), record(kind={"enum": ["dog", "fox"]}), STRING]},
    {"allOf": [{"properties": {"a": {"minimum": 3}}, "required": ["a"]}, record(a=INTEGER | {"maximum": 5})]},
    {"type": "object", "properties": {"a": INTEGER, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    {"$ref": "#/$defs/a~1b", "maxItems": 2, "$defs": {"a/b": listed({"$ref": "#/$defs/a~1b"})}},
    *(STRING | {"format": name} for name in FORMATS),
    *(STRING | {"pattern": pattern} for pattern in PATTERNS),
]


def random_schema(rng, depth):
    """Keywords thrown together, whether or not they suit each other."""

    def inner():
        return random_schema(rng, depth - 1)

    def some(make):
        return [make() for _ in range(rng.randint(1, 3))]

    def number():
        return rng.choice([rng.randint(-20, 20), round(rng.uniform(-3, 3), 2), rng.uniform(-1e6, 1e6)])

    def constant():
        return rng.choice([None, True, 1, 1.0, -2.5, "", "ab", "é", [], [1], {"a": 1}])

    def count():
        return rng.randint(0, 3)

    types = ["null", "boolean", "integer", "number", "string", "array", "object"]
    makers = {
        "type": lambda: rng.sample(types, rng.randint(1, 3)),
        "enum": lambda: some(constant),
        "const": constant,
        "pattern": lambda: rng.choice(PATTERNS),
        "required": lambda: rng.sample("abc", 2),
        "$ref": lambda: "#/$defs/shared",
    }
    makers |= dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], number)
    makers |= dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], count)
    if depth > 0:
        makers |= dict.fromkeys(["items", "additionalProperties", "propertyNames"], inner)
        makers |= dict.fromkeys(["prefixItems", "anyOf", "oneOf", "allOf"], lambda: some(inner))
        makers["properties"] = lambda: {name: inner() for name in rng.sample("abc", 2)}
    if rng.random() < 0.05:
        return rng.random() < 0.5
    weights = [6 if name in ("type", "properties") else 1 for name in makers]
    return {name: makers[name]() for name in rng.choices(list(makers), weights, k=rng.randint(1, 4))}


@pytest.fixture(scope="module")
def model(real_model, tmp_path_factory):
    """Random weights, with the real model's tokenizer."""
    folder = tmp_path_factory.mktemp("schemas")
    size = json.loads((real_model / "config.json").read_text())["vocab_size"]
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    models.write_safetensors(models.make("qwen2", vocab_size=size, **sizes), folder)
    for file in real_model.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    return folder


def valid_replies(build, model, mode, schemas, count):
    """How many replies to each schema finished, and its errors. Any that does not validate fails the test."""
    lines = "".join(json.dumps(schema) + "\n" for schema in schemas)
    command = [build / "tests" / "replies_probe", model, mode, str(count)]
    replies = iter(
        subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=True).stdout.splitlines()
    )
    results = []
    for schema in schemas:
        validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
        own = [json.loads(next(replies)) for _ in range(count)]
        texts = [reply["text"] for reply in own if reply.get("text") is not None]
        for text in texts:
            assert validator.is_valid(json.loads(text)), (schema, text)
        results.append((len(texts), {reply["error"] for reply in own if "error" in reply}))
    return results


def test_replies_that_a_model_samples_validate(build, model):
    schemas, count = (SCHEMAS, 8) if FULL else (SCHEMAS[2:15:3], 4)
    results = valid_replies(build, model, "sample", schemas, count)
    assert not any(errors for _, errors in results)
    assert sum(finished for finished, _ in results) >= (200 if FULL else 12)


def test_any_path_through_the_masks_validates(build, model):
    assert set(FORMATS) <= set(Validator.FORMAT_CHECKER.checkers)
    results = valid_replies(build, model, "walk", SCHEMAS, 16)
    for schema, (finished, errors) in zip(SCHEMAS, results, strict=True):
        assert finished and not errors, schema
    assert sum(finished for finished, _ in results) >= 400


def test_random_schemas_are_enforced_or_refused(build, model):
    rng = random.Random(int(os.environ.get("DUNLIN_TEST_SEED", "1")))
    shared = {"anyOf": [INTEGER, listed({"$ref": "#/$defs/shared"}), record(a=STRING)]}
    schemas = [{"allOf": [random_schema(rng, 2)], "$defs": {"shared": shared}} for _ in range(10000 if FULL else 600)]
    results = valid_replies(build, model, "walk", schemas, 4)
    for schema, (_, errors) in zip(schemas, results, strict=True):
        assert all("cannot be enforced" in error or "accepts no value" in error for error in errors), (schema, errors)
    assert sum(finished > 0 for finished, _ in results) > len(schemas) / 2


def test_a_sentencepiece_vocabulary_spells_valid_replies(build, test_data):
    results = valid_replies(build, test_data / "tokenizers" / "phi-3.gguf", "walk", SCHEMAS, 8)
    assert not any(errors for _, errors in results)
    assert sum(finished for finished, _ in results) >= 200
