"""`export` and `pack`: a corpus, rewritten in the formats of other trainers.

A format's options are the fields of its class in `rayprep.exports`. Its *writer* is a subclass of `Writer` in
a file of its own here, and `custom.py` has the one for users' classes. `job.py` runs a writer.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from rayprep.declarations import Help, Options, Without
from rayprep.errors import require
from rayprep.exports import Datatrove, Export, Llmc, Megatron, Olmo, Parquet
from rayprep.options import FieldNames, ResumeOptions

ExportFormat = Literal["parquet", "datatrove", "megatron", "llmc", "olmo"]
FORMATS = {format_.__name__.lower(): format_ for format_ in (Parquet, Datatrove, Megatron, Llmc, Olmo)}
ExportResuming = Annotated[ResumeOptions, Without(("prune", "repair"))]


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    to: Annotated[
        ExportFormat | Export,
        Help(
            '"parquet" for datasets and TRL, "datatrove" for nanotron, "megatron" for Megatron-LM, '
            '"llmc" for llm.c and modded-nanogpt, or "olmo" for OLMo-core. In Python, also an instance '
            "of a class in rayprep.exports, or of your own.",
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

    def export(self) -> Export:
        """Return the instance that `to` is, or else the one that its name and the keywords beside it make."""
        given = {
            name: it for name, it in vars(self).items() if it is not None and name not in ("to", "ignore")
        }
        if isinstance(self.to, Export):
            first, class_ = next(iter(given), None), type(self.to).__name__
            require(not given, f"`{first}` goes only with a format's name; set it on the {class_} instead")
            return self.to
        for name in given:
            takers = [to for to, format_ in FORMATS.items() if name in vars(format_())]
            require(self.to in takers, f'`{name}` is not for `to="{self.to}"`, only for {", ".join(takers)}')
        return FORMATS[self.to](**given)
