"""Every finished reply under a JSON schema passes the `jsonschema` package."""

import json
import os
import random
import shutil
import subprocess

import models
import pytest
from jsonschema import Draft202012Validator as Validator
from runners import FULL
from schema_kit import FORMATS, INTEGER, SCHEMAS, STRING, listed, random_schema, record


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
