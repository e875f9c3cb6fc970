"""The splits of a dataset, such as "train" and "test": what their names mean, and which paths name one."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rayprep.sources.formats import parse_name
from rayprep.terminal import shown_name, some

TRAIN = "train"
NUMBERED = re.compile(r"(?<!\d)(\d{1,9})[-_]of[-_](\d{1,9})(?!\d)")
"""As in train-00001-of-00003."""
_CODE = re.compile(
    r"\.(py[ix]?|ipynb|(ba|z)?sh|bat|[cm]?[jt]sx?|[ch](c|h|pp|xx)?|cu|rs|go|java|kt|scala|rb|php|lua|jl|swift"
    r"|toml)$|(^|/)(Dockerfile|Makefile|requirements)\b[^/]*$"
)
_PROSE = re.compile(r"\.(te?xt|md|rst|html?)$", re.IGNORECASE)
_LETTER = r"[^\W\d_]"
_TRAINING = "train(?:ing)?"
_HELD_OUT = "test(?:ing|[ab])?|valid(?:ation)?|val|dev(?:test)?|eval(?:uation)?|h[eo]ldout"
_WORD = re.compile(rf"(?<!{_LETTER})(?:({_TRAINING})|({_HELD_OUT}))(?:set|data)?(?!{_LETTER})", re.IGNORECASE)
_FILLER = re.compile(r"|.*\d.*|of|part|shard|chunk|split|set|data")

Words = tuple[str, ...]


def is_held_out(split: str) -> bool:
    """A split such as "test_sft" is held out. "train_val" is not, and neither is "en"."""
    return bool(_WORD.search(split)) and not _is_training(split)


def mixes(splits: Iterable[str]) -> bool:
    return len(set(map(is_held_out, set(splits)))) == 2


def named_splits(paths: Collection[str], *, at_any_depth: bool = False) -> dict[str, str]:
    """Find the splits that files and folders are named after, where one for training has one held out.

    Names count at the top and in data/. They count anywhere in the path of a numbered shard, which only
    a dataset has. In a source tree, which `format="text"` can make input, only those of data files count.
    """
    places: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    named = [path for path in paths if _WORD.search(path)]
    if named and any(map(_CODE.search, paths)):
        named = [it for it in named if _is_data_file(it)]
    for path in named:
        segments = path.removeprefix("data/").split("/")
        is_dataset = at_any_depth or NUMBERED.search(segments[-1])
        for depth, name in enumerate(segments if is_dataset else segments[:1]):
            if _WORD.search(name):
                places["/".join(segments[:depth])][name].append(path)
    splits: dict[str, str] = {}
    for _, by_name in sorted(places.items()):
        if mixes(by_name) and (len(named) == len(paths) or _stand_out(by_name)):
            for name, below in by_name.items():
                splits |= {path: _split_of(name) for path in below if not is_held_out(splits.get(path, ""))}
    return splits


def refusal(subject: str, splits: Collection[str], way_on: str) -> str:
    """`way_on` says how to give the splits for training."""
    held_out, others = (
        some([f'"{shown_name(it)}"' for it in sorted(set(splits)) if is_held_out(it) == is_held])
        for is_held in (True, False)
    )
    return (
        f"{subject} has the split {others} beside {held_out}, and this would train on them all. "
        f'Give {way_on} instead. If these are ordinary names, pass `ignore="splits"`'
    )


def for_training(splits: Mapping[str, str]) -> list[str]:
    """Return the keys whose split is for training. If none is called so, all are that are not held out."""
    names = set(splits.values())
    chosen = set(filter(_is_training, names)) or {name for name in names if not is_held_out(name)}
    return [key for key, split in splits.items() if split in chosen]


def _is_data_file(path: str) -> bool:
    is_placed = "/" not in path or path.startswith("data/")
    return is_placed and bool(parse_name(path).format) and not _CODE.search(path)


def _is_training(name: str) -> bool:
    return any(match[1] for match in _WORD.finditer(name))


def _split_of(name: str) -> str:
    return TRAIN if _is_training(name) else next(_WORD.finditer(name))[2].lower()


def _stand_out(paths_by_name: Mapping[str, list[str]]) -> bool:
    """Whether these names are splits even among other files, where they could be titles or topics.

    Prose such as train_stations.txt and test_cricket.txt is not, unless the names differ only in the split
    or one is just "train". Neither are notes on "training" and "dev".
    """
    is_prose = any(_PROSE.search(paths[0]) for paths in paths_by_name.values())
    are_topics = {next(_WORD.finditer(name))[0].lower() for name in paths_by_name} == {"training", "dev"}
    training, held_out = (
        {_other_words(name) for name in paths_by_name if is_held_out(name) == side} for side in (False, True)
    )
    is_pair = bool(training & held_out) or any(parse_name(name).stem == TRAIN for name in paths_by_name)
    return (is_pair and not are_topics) if is_prose else (is_pair or not are_topics)


def _other_words(name: str) -> Words:
    split = next(_WORD.finditer(name))
    rest = f"{name[: split.start()]} {name[split.end() :].partition('.')[0]}".lower()
    return tuple(word for word in re.split(r"[\W_]+", rest) if not _FILLER.fullmatch(word))
