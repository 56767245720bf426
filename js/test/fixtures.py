"""Writes the models of the JavaScript tests.                                    usage: fixtures.py FOLDER"""

import json
import shutil
import sys
from pathlib import Path

import gguf
import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests" / "oracle"))
import conversion
import models
import tokenizer_kit
from conftest import REAL_MODEL

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)


def with_tokenizer(tokenizer, template, alignment=None):
    def edit(writer):
        keys = tokenizer_kit.gguf_keys(tokenizer, "smollm") | {"eos_token_id": tokenizer.token_to_id("<|im_end|>")}
        for key, value in keys.items():
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
        writer.add_chat_template(template)
        if alignment:
            writer.add_custom_alignment(alignment)
            writer.write_padding = lambda file, size, align=None: file.truncate(file.seek(-size % alignment, 1))

    return edit


def write_small(folder):
    """One model in several forms. Padding between its tensors, left as holes, makes large files that run fast."""
    tokenizer = tokenizer_kit.seeded_tokenizer("smollm")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = models.make("llama3", vocab_size=tokenizer.get_vocab_size(), tie_word_embeddings=False, **sizes)
    for name, alignment in {"small": None, "padded": 1 << 20, "spread": 1 << 28, "split": None}.items():
        edit = with_tokenizer(tokenizer, TEMPLATE, alignment)
        models.write_gguf(model, folder / f"{name}.gguf", ("F16",), split=name == "split", edit=edit)
    models.write_gguf(model, folder / "ids.gguf", ("F16",))
    models.write_safetensors(model, folder / "folder", torch.float16)
    texts = tokenizer_kit.seeded_texts(1, 40)
    expected = list(zip(texts, tokenizer_kit.reference(tokenizer, texts), strict=True))
    (folder / "tokens.json").write_text(json.dumps(expected))


def write_families(folder):
    """Between them: a delta net, experts, a window and a short convolution. Each with a reply of `transformers`."""
    replies = {}
    for name, form in {"qwen3.5-moe": "gguf-floats", "gemma4-31b": "f16", "lfm2": "gguf-floats"}.items():
        path, model = models.write(models.make(name), form, folder / name)
        prompt, reply = models.exchange(model, [], 30)
        replies[str(path.relative_to(folder))] = [prompt, [id for id, _ in reply]]
    (folder / "families.json").write_text(json.dumps(replies))


def write_huge(path):
    """4.6 GB of weights, all zero and left as a hole."""
    with torch.device("meta"):
        config = transformers.LlamaConfig(
            vocab_size=1024, hidden_size=2048, intermediate_size=8192, num_hidden_layers=17
        )
        model = transformers.LlamaForCausalLM(config)
    writer = gguf.GGUFWriter(path, "llama")
    conversion.add_settings(writer, model)
    names = conversion.name_map(config)
    for key, weight in model.named_parameters():
        name = names.get_name(key, try_suffixes=(".weight",))
        writer.add_tensor_info(name, tuple(weight.shape), "float32", 4 * weight.numel(), gguf.GGMLQuantizationType.F32)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        file.truncate(file.tell() + 32 + 4 * model.num_parameters())


def write_real(path):
    source = Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"]))
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    tokenizer = tokenizers.Tokenizer.from_file(str(source / "tokenizer.json"))
    template = json.loads((source / "tokenizer_config.json").read_text())["chat_template"]
    models.write_gguf(model, path, ("Q8_0",), edit=with_tokenizer(tokenizer, template))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    write_small(out)
    write_families(out)
    write_huge(out / "huge.gguf")
    write_real(out / "real.gguf")
