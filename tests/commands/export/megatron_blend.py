"""Megatron's own blend of exported files."""

from types import SimpleNamespace

from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import get_blend_from_list


def blend(arguments, *, seq_len, split, sizes=(None, None, None)):
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=seq_len,
        blend=get_blend_from_list(arguments),
        split=split,
        tokenizer=SimpleNamespace(vocab_size=200_000, eod=0, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, list(sizes), lambda: True, config).build()
