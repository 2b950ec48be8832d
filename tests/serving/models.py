"""The shapes of the manual's models and of three other kinds, as their configs give them."""


def gemma_4(layers, heads, window_heads, full_heads):
    return {
        "num_hidden_layers": layers,
        "layer_types": (["sliding_attention"] * 5 + ["full_attention"]) * (layers // 6),
        "sliding_window": 1024,
        "num_attention_heads": heads,
        "num_key_value_heads": window_heads,
        "head_dim": 256,
        "num_global_key_value_heads": full_heads,
        "global_head_dim": 512,
        "attention_k_eq_v": True,
    }


QWEN = {
    "num_hidden_layers": 64,
    "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16,
    "num_attention_heads": 24,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_conv_kernel_dim": 4,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_num_value_heads": 48,
    "linear_value_head_dim": 128,
    "mamba_ssm_dtype": "float32",
}

CONFIGS = {
    "Qwen/Qwen3.8-27B": {"text_config": QWEN},
    "google/gemma-4-31B-it": {"text_config": gemma_4(60, 32, 16, 4)},
    "google/gemma-4-26B-A4B-it": {"text_config": gemma_4(30, 16, 8, 2)},
    "full-attention": {},
    "one-window": {"sliding_window": 4096},
    "mamba-2": {
        "num_hidden_layers": 40,
        "layer_types": (["mamba"] * 9 + ["attention"]) * 4,
        "hidden_size": 2048,
        "mamba_d_state": 128,
        "mamba_n_groups": 1,
        "mamba_d_conv": 4,
        "mamba_expand": 2,
    },
}
