"""gpt-oss's channels through the command line, with a model whose next token depends on the last alone."""

import re
import subprocess

import models
import pytest
import torch
from server_kit import byte_tokenizer

TEMPLATE = "{% for m in messages %}<|start|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
WORDS = ["assistant", "analysis", "final", "Hi"]


@pytest.mark.parametrize(
    ("reply", "shown", "kept"),
    [
        ("assistant <|channel|> final <|message|> Hi <|return|>", "Hi\n", 3),
        ("assistant <|channel|> analysis <|message|> Hi <|end|> <|start|> assistant", "<think>\nHi\n</think>\n\n\n", 0),
    ],
)
def test_chat_hides_headers_and_keeps_only_the_answer(build, tmp_path, reply, shown, kept):
    tokenizer = byte_tokenizer(tmp_path, "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>")
    tokenizer.add_tokens(WORDS)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1}
    model = models.make("qwen2", vocab_size=len(tokenizer), num_hidden_layers=1, tie_word_embeddings=False, **sizes)
    ids = tokenizer.convert_tokens_to_ids(reply.split())
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.fill_("norm" in name)
        for i in range(len(ids) - 1):
            model.model.embed_tokens.weight[ids[i], i] = model.lm_head.weight[ids[i + 1], i] = 1
    model.save_pretrained(tmp_path)

    command = [build / "dunlin", "chat", tmp_path, "--temp", "0", "-n", "7", "--chunk", "4", "--tier", "baseline"]
    done = subprocess.run(command, input="a\nb\n", capture_output=True, text=True, check=True)
    assert done.stdout == shown * 2
    # An answer adds its question and itself to the next prompt, three tokens each.
    assert re.findall(r"prompt: (\d+) tokens", done.stderr) == ["5", str(5 + 2 * kept)]
