"""`transform`: the user's function from a record to a record, or to None."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rayprep.errors import RayprepError
from rayprep.options import RecordFunction
from rayprep.records.chat.messages import stored_values
from rayprep.records.plain import decoded, python_values
from rayprep.sources.fields import MISSING, value_at
from rayprep.sources.rows import user_errors
from rayprep.sources.shard import Chunk
from rayprep.tokenizer.audit import DocumentError

Tree = dict[str, Any]
"""The shape of a record. Each key leads to the name of a field, or to another tree."""


@dataclass(frozen=True)
class Transform:
    function: RecordFunction
    main_fields: tuple[str, ...]
    """The fields that the document is made from. The function gets them, and its result supplies them."""
    required: tuple[str, ...]
    """The main fields that each result must have."""
    extra_fields: tuple[str, ...]
    keep: tuple[str, ...]
    fingerprint: str | None

    @property
    def settings(self) -> dict[str, Any]:
        given = {"transform_fields": sorted(self.extra_fields), "fingerprint": self.fingerprint}
        return {"transform": True} | {name: value for name, value in given.items() if value}

    def apply(self, chunk: Chunk, positions: list[int]) -> tuple[Chunk, list[int]]:
        """Return the chunk with the records at these positions transformed, and those that were dropped."""
        columns = {name: list(self._values(chunk, name)) for name in self.main_fields}
        dropped = []
        for position, given, result in self._results(chunk, positions):
            if result is None:
                dropped.append(position)
                continue
            for name in self.main_fields:
                value = value_at(result, name)
                if value is MISSING and name in self.required:
                    raise DocumentError(position, f'`transform` returned a record without the field "{name}"')
                if value is not MISSING or name not in self.keep:
                    columns[name][position] = None if value is MISSING else value
            for name in self.keep:
                value = value_at(result, name)
                # A column that is left alone keeps its Arrow type.
                if name not in self.main_fields and _is_new(value, value_at(given, name)):
                    if name not in columns:
                        columns[name] = list(python_values(chunk, name))
                    columns[name][position] = value
        return replace(chunk, columns=chunk.columns | columns), dropped

    def creates(self, name: str, chunk: Chunk, positions: list[int]) -> bool:
        """Try whether the function supplies a field. If it drops all these records, assume that it does."""
        answers = [
            _is_new(value_at(result, name), value_at(given, name))
            for _, given, result in self._results(chunk, positions)
            if result is not None
        ]
        return any(answers) or not answers

    def _results(self, chunk: Chunk, positions: list[int]) -> Iterator[tuple[int, Any, Any]]:
        """Yield each position with the record as it was given, and with the function's result."""
        columns = {name: self._values(chunk, name) for name in self._given}
        for position in positions:
            given = _filled(self._tree, {name: column[position] for name, column in columns.items()})
            try:
                with user_errors("`transform`"):
                    # The function may change its record, and the kept columns must not change with it.
                    result = self.function(_guarded(copy.deepcopy(given) if self.keep else given, self._tree))
            except RayprepError as error:
                cause = error.__cause__
                advice = "; it gets only the main fields and `transform_fields`" * isinstance(cause, KeyError)
                raise DocumentError(position, f"{error}{advice}") from cause
            if not isinstance(result, Mapping | None):
                wanted = "`transform` must return a dict, or None to drop the record"
                raise DocumentError(position, f"{wanted}, not {repr(result)[:40]}")
            yield position, given, _unguarded(result)

    def _values(self, chunk: Chunk, name: str) -> list[Any]:
        if name in self.main_fields:
            return list(map(decoded, stored_values(chunk, name)))
        values = python_values(chunk, name)
        return [value or None for value in values] if chunk.has_only_text else values  # CSV's null is empty.

    @cached_property
    def _given(self) -> list[str]:
        """The fields that the function gets."""
        names = [*self.main_fields, *self.extra_fields]
        # A kept object is given whole. Otherwise the part that the function returns would replace it.
        names += [name for name in self.keep if any(_is_inside(other, [name]) for other in names)]
        return [name for name in dict.fromkeys(names) if not _is_inside(name, names)]

    @cached_property
    def _tree(self) -> Tree:
        tree: Tree = {}
        for name in self._given:
            *parents, leaf = name.split(".")
            branch = tree
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[leaf] = name
        return tree


class _Record(dict[str, Any]):
    """A dict that fails if it is asked for a field that was not read. That field would seem to be absent."""

    def __init__(self, values: Mapping[str, Any], tree: Tree, prefix: str) -> None:
        super().__init__(values)
        self._tree, self._prefix = tree, prefix

    def __contains__(self, key: object) -> bool:
        is_here = super().__contains__(key)
        if not is_here and key not in self._tree:
            nesting = ", where a nested field is record['a']['b']" * ("." in str(key))
            raise RayprepError(
                f'`transform` asked for the field "{self._prefix}{key}", which was not read; '
                f"add it to `transform_fields`{nesting}"
            )
        return is_here

    def __missing__(self, key: str) -> Any:
        self.__contains__(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None, /) -> Any:
        """A field that a record lacks is read as null, so a null gives the default too."""
        return default if key not in self or self[key] is None else self[key]

    def pop(self, key: str, /, *default: Any) -> Any:
        self.__contains__(key)
        return super().pop(key, *default)

    def copy(self) -> "_Record":
        return _Record(self, self._tree, self._prefix)


def _filled(tree: Tree, values: dict[str, Any]) -> dict[str, Any]:
    return {key: values[to] if isinstance(to, str) else _filled(to, values) for key, to in tree.items()}


def _guarded(record: dict[str, Any], tree: Tree, prefix: str = "") -> _Record:
    inner = {
        key: _guarded(record[key], to, f"{prefix}{key}.") for key, to in tree.items() if isinstance(to, dict)
    }
    return _Record(record | inner, tree, prefix)


def _unguarded(value: Any) -> Any:
    return {key: _unguarded(item) for key, item in value.items()} if isinstance(value, Mapping) else value


def _is_inside(name: str, objects: Iterable[str]) -> bool:
    return any(name.startswith(f"{other}.") for other in objects)


def _is_new(value: Any, given: Any) -> bool:
    if value is MISSING or value is given:
        return False
    try:
        return type(value) is not type(given) or bool(value != given)
    except ValueError:  # NumPy's arrays do not compare as a whole.
        return True
