"""Tiny random models, built in a moment and without downloads."""

from pathlib import Path

CHATML = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def tiny_tokenizer(template=CHATML):
    """A token for each byte, and one for each digit after a space."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    merges = [("Ġ", digit) for digit in "0123456789"]
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        eos_token="<|im_end|>",
        pad_token="<|im_end|>",
        chat_template=template,
    )


def tiny_chat_model(folder: Path, kind="llama", *, seed=0, template=CHATML, **settings) -> Path:
    from transformers import AutoModelForCausalLM

    defaults = {
        "head_dim": 8,
        "max_position_embeddings": 8192,
        "initializer_range": 0.3,  # large enough for replies to depend on the whole prompt
    }
    tokenizer = tiny_tokenizer(template)
    return save_random(folder, AutoModelForCausalLM, kind, tokenizer, seed, defaults | settings)


def tiny_judge(folder: Path) -> Path:
    """A model that answers every question with 3, and so passes the judge's start-up check."""
    from safetensors.torch import load_file, save_file

    weights = load_file(tiny_chat_model(folder, tie_word_embeddings=False) / "model.safetensors")
    tokenizer = tiny_tokenizer(CHATML)
    three = tokenizer.convert_tokens_to_ids("3")
    for name, tensor in weights.items():
        if "norm" not in name:
            tensor.zero_()
    embeddings, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    embeddings[:, 0], embeddings[three, 0], embeddings[three, 1] = 1, 0, 1
    head[three, 0] = head[tokenizer.eos_token_id, 1] = 10
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def save_random(folder: Path, auto, kind, tokenizer, seed, settings) -> Path:
    """Save a two-layer model of this kind in `folder`. `settings` go to its config."""
    import torch
    import transformers

    defaults = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    torch.manual_seed(seed)
    transformers.logging.disable_progress_bar()
    shape = defaults | settings
    if vision := shape.pop("vision_config", None):  # then the rest is about its text part
        shape = {"text_config": shape, "vision_config": vision}
    config = transformers.AutoConfig.for_model(kind, **shape)
    auto.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
