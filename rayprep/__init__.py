"""Turn text corpora into training-ready tokens, on Ray Data.

The names below are the public interface. Every module inside the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayprep.errors import RayprepError, RayprepWarning
from rayprep.version import __version__ as __version__

if TYPE_CHECKING:
    from rayprep.analysis.report import report as report
    from rayprep.analysis.untrained import UntrainedToken as UntrainedToken
    from rayprep.analysis.untrained import untrained as untrained
    from rayprep.api.blending import blend as blend
    from rayprep.api.cleaning import decontaminate as decontaminate
    from rayprep.api.cleaning import dedup as dedup
    from rayprep.api.counting import count as count
    from rayprep.api.exporting import export as export
    from rayprep.api.exporting import pack as pack
    from rayprep.api.ray_data import tokenize_dataset as tokenize_dataset
    from rayprep.api.streaming import stream as stream
    from rayprep.api.tokenizing import tokenize as tokenize
    from rayprep.api.verifying import verify as verify
    from rayprep.corpus.counts import TokenCounts as TokenCounts
    from rayprep.corpus.damage import DamagedCorpusError as DamagedCorpusError
    from rayprep.corpus.reader import Corpus as Corpus
    from rayprep.corpus.reader import load as load
    from rayprep.streaming.stream import Stream as Stream
    from rayprep.training.dataset import PackedDataset as PackedDataset
    from rayprep.training.loader import Loader as Loader
    from rayprep.training.mixture import Mixture as Mixture
    from rayprep.training.mixture import mix as mix
    from rayprep.training.models import check_model as check_model

# Each name is loaded on first use, so that `import rayprep` costs nothing.
_MODULES = {
    "tokenize": "api.tokenizing",
    "count": "api.counting",
    "tokenize_dataset": "api.ray_data",
    "stream": "api.streaming",
    "dedup": "api.cleaning",
    "decontaminate": "api.cleaning",
    "blend": "api.blending",
    "export": "api.exporting",
    "pack": "api.exporting",
    "report": "analysis.report",
    "untrained": "analysis.untrained",
    "UntrainedToken": "analysis.untrained",
    "verify": "api.verifying",
    "DamagedCorpusError": "corpus.damage",
    "Corpus": "corpus.reader",
    "TokenCounts": "corpus.counts",
    "load": "corpus.reader",
    "Loader": "training.loader",
    "PackedDataset": "training.dataset",
    "Stream": "streaming.stream",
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
