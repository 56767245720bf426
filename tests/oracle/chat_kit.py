"""Renders a chat template two ways: with dunlin, and with `transformers`."""

import json
from datetime import UTC, datetime
from functools import cache
from unittest import mock

from caps import capped
from jinja2 import TemplateError
from runners import ARGUMENT

NOW = 1709251199  # the last second of a leap day
HELLO = [{"role": "user", "content": "Hello"}]


def case(template, messages=HELLO, now=NOW, **variables):
    variables = {"messages": messages, "add_generation_prompt": True, **variables}
    return {"template": template, "variables": variables, "bos": "<s>", "eos": "</s>", "now": now}


def ours(build, cases, *tokenizer_files):
    """One answer of tests/probes/chat/chat.c for each case."""
    return capped([build / "tests/chat_probe", *tokenizer_files], json.dumps(cases).encode(), seconds=60)


@cache
def bare_tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), bos_token="<s>", eos_token="</s>")


def theirs(c):
    """The text, or the exception that the template raised."""
    variables = dict(c["variables"])
    tokenizer = bare_tokenizer()
    with mock.patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime.fromtimestamp(c["now"], UTC)
        try:
            messages = variables.pop("messages")
            return tokenizer.apply_chat_template(messages, chat_template=c["template"], tokenize=False, **variables)
        except (TemplateError, TypeError) as error:
            return error


def assert_same(build, cases):
    """Each case gives the same text both ways, or fails both ways. Returns how many gave text."""
    rendered = 0
    for c, got in zip(cases, ours(build, cases), strict=True):
        want = theirs(c)
        if isinstance(want, str):
            assert got.get("text", got) == want, c["template"][:300]
            rendered += 1
        else:
            assert "error" in got, (c["template"][:300], want)
            if type(want) is TemplateError:  # from raise_exception
                assert got["status"] == ARGUMENT and got["error"].endswith(str(want))
    return rendered


def split_by_marks(answer):
    """The text that dunlin says came from the conversation, and the rest."""
    text, marked, own, at = answer["text"].encode(), b"", b"", 0
    for start, end in answer["plain"]:
        assert at <= start < end and (at < start or not at)
        own, marked, at = own + text[at:start], marked + text[start:end], end
    return marked.decode(), (own + text[at:]).decode()
