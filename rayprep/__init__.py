"""Turn text corpora into training-ready tokens, on Ray Data.

The names below are the public interface. Every module inside the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayprep.errors import RayprepError, RayprepWarning
from rayprep.version import __version__ as __version__

if TYPE_CHECKING:
    from rayprep.commands.blend.api import blend as blend
    from rayprep.commands.clean.api import decontaminate as decontaminate
    from rayprep.commands.clean.api import dedup as dedup
    from rayprep.commands.export.api import export as export
    from rayprep.commands.export.api import pack as pack
    from rayprep.commands.inspect.report import report as report
    from rayprep.commands.inspect.verify import verify as verify
    from rayprep.commands.stream.api import stream as stream
    from rayprep.commands.stream.stream import Stream as Stream
    from rayprep.commands.tokenize.api import count as count
    from rayprep.commands.tokenize.api import tokenize as tokenize
    from rayprep.commands.tokenize.api import tokenize_dataset as tokenize_dataset
    from rayprep.commands.untrained.api import UntrainedToken as UntrainedToken
    from rayprep.commands.untrained.api import untrained as untrained
    from rayprep.corpus.counts import TokenCounts as TokenCounts
    from rayprep.corpus.reader import Corpus as Corpus
    from rayprep.corpus.reader import load as load
    from rayprep.corpus.snapshot import DamagedCorpusError as DamagedCorpusError
    from rayprep.training.dataset import PackedDataset as PackedDataset
    from rayprep.training.loader import Loader as Loader
    from rayprep.training.mixture import Mixture as Mixture
    from rayprep.training.mixture import mix as mix
    from rayprep.training.models import check_model as check_model

# Each name is loaded on first use, so that `import rayprep` costs nothing.
_MODULES = {
    "tokenize": "commands.tokenize.api",
    "count": "commands.tokenize.api",
    "tokenize_dataset": "commands.tokenize.api",
    "stream": "commands.stream.api",
    "dedup": "commands.clean.api",
    "decontaminate": "commands.clean.api",
    "blend": "commands.blend.api",
    "export": "commands.export.api",
    "pack": "commands.export.api",
    "report": "commands.inspect.report",
    "untrained": "commands.untrained.api",
    "UntrainedToken": "commands.untrained.api",
    "verify": "commands.inspect.verify",
    "DamagedCorpusError": "corpus.snapshot",
    "Corpus": "corpus.reader",
    "TokenCounts": "corpus.counts",
    "load": "corpus.reader",
    "Loader": "training.loader",
    "PackedDataset": "training.dataset",
    "Stream": "commands.stream.stream",
    "Mixture": "training.mixture",
    "mix": "training.mixture",
    "check_model": "training.models",
}

__all__ = ["RayprepError", "RayprepWarning", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rayprep' has no attribute {name!r}")
    return getattr(import_module(f"rayprep.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
