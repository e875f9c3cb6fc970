"""Tiny models with random weights, and a Trainer for them."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments

SIZES = {
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.5,  # Large weights make a leak far larger than rounding error.
    "pad_token_id": 0,
}
LINEAR_ATTENTION = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
APART = {
    **{
        name: {}
        for name in ("llama", "mistral", "mixtral", "qwen2", "qwen3", "phi3", "olmo2", "gpt2", "gpt_neox")
    },
    "gemma3_text": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 4},
    "gpt_oss": {"num_local_experts": 4},
}
MIXED = {
    "qwen3_5_text": LINEAR_ATTENTION,
    "qwen3_next": LINEAR_ATTENTION | {"num_experts": 2, "num_experts_per_tok": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
    "mamba2": {"num_heads": 4, "n_groups": 1, "chunk_size": 4, "state_size": 4},
    "bloom": {},
    "mpt": {},
}
MODELS = APART | MIXED


def tiny(name, attention="eager"):
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **SIZES, **MODELS[name])
    return (
        AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval().requires_grad_(False)
    )


def trainer(model, rows, folder, *, epochs=1, use_cache=False, **options):
    sizes = {"per_device_train_batch_size": 2, "num_train_epochs": epochs, "use_cache": use_cache}
    arguments = TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True, **sizes)
    return Trainer(model.requires_grad_(), arguments, train_dataset=rows, **options)
