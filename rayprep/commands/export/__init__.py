"""`export` and `pack`: a corpus, rewritten in the formats of other trainers.

Each format is a subclass of `Export` in a file of its own.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from rayprep.options import FieldNames, Help, Options, ResumeOptions, Without

ExportFormat = Literal["parquet", "datatrove", "megatron", "llmc", "olmo"]
ExportResuming = Annotated[ResumeOptions, Without(("prune", "repair"))]


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    to: Annotated[
        ExportFormat,
        Help(
            '"parquet" for datasets and TRL, "datatrove" for nanotron, "megatron" for Megatron-LM, '
            '"llmc" for llm.c and modded-nanogpt, or "olmo" for OLMo-core.',
            "FORMAT",
        ),
    ]
    shard_tokens: Annotated[
        int | None,
        Help(
            'The most tokens in a file. The default is a billion for "megatron" and "olmo", and 100 '
            'million for "datatrove" and "llmc". Parquet keeps the corpus\'s shards.',
            "SIZE",
        ),
    ] = None
    tokenizer_name: Annotated[
        str | None,
        Help(
            'For "datatrove", the name or path from which nanotron will load the tokenizer. The default '
            "is its name on the hub, or else the path of a copy in the output.",
            "NAME_OR_PATH",
        ),
    ] = None
    ignore: Annotated[
        FieldNames | None,
        Help(
            '"splits" says that train and test are ordinary names here. For Parquet, it also names kept '
            "columns to leave out because a trainer would act on them.",
            "A,B",
        ),
    ] = None
