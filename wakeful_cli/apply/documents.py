"""Reads YAML files into documents that know the line of each field."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from wakeful import InvalidRequest
from wakeful.jsontext import MAX_DEPTH, Json

_MAX_BYTES, _MAX_VALUES = 4 * 2**20, 50_000
_SUFFIXES = (".yaml", ".yml", ".json")
_TAG = "tag:yaml.org,2002:"
_JSON_TAGS = {_TAG + name for name in ("map", "seq", "str", "int", "float", "bool", "null")}
_FIELD = re.compile(r"([\w.-]+): ")


class _Loader(yaml.SafeLoader):
    """With the scalars of YAML 1.2, where `no`, `12:30`, `010` and dates are not booleans, numbers or dates."""

    yaml_implicit_resolvers = {}  # noqa: RUF012


for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]{0,17})",
    "float": r"[-+]?[0-9]*\.[0-9]+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), None)


@dataclass
class Document:
    source: str
    node: yaml.Node
    fields: Json

    def place(self, field: str = "") -> str:
        """The line of the field, or of the nearest thing that holds it."""
        node, line = self.node, self.node.start_mark.line
        for step in field.split("."):
            children: dict[str, tuple[yaml.Node, yaml.Node]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {str(index): (item, item) for index, item in enumerate(node.value)}
            if step not in children:
                break
            line, node = children[step][0].start_mark.line, children[step][1]
        return f"{self.source}:{line + 1}"

    def located(self, complaint: str) -> str:
        """`complaint` begins with its field, as the API's do."""
        field = _FIELD.match(complaint)
        return f"{self.place(field[1] if field else '')}: {complaint}"


def read_all(paths: list[Path]) -> list[Document]:
    documents, complaints = [], []
    for path in dict.fromkeys(file for each in paths for file in _files(each)):
        try:
            documents += _read(path)
        except InvalidRequest as mistake:
            complaints.append(mistake.message)
    if complaints:
        raise InvalidRequest("\n".join(complaints))
    return documents


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(each for each in path.glob("[!.]*") if each.suffix.lower() in _SUFFIXES):
        return files
    raise InvalidRequest(f"{path} has no file that ends in {', '.join(_SUFFIXES)}.")


def _read(path: Path) -> list[Document]:
    source = "standard input" if str(path) == "-" else str(path)
    with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise InvalidRequest(f"{source}: a file has at most {_MAX_BYTES // 2**20} MiB.")
    try:
        documents = list(_parsed(source, data))
    except yaml.MarkedYAMLError as error:
        mark, context = error.problem_mark, error.context_mark
        began = f" ({error.context} from line {context.line + 1})" if context else ""
        line = mark.line + 1 if mark else 1
        raise InvalidRequest(f"{source}:{line}: {error.problem}{began}.{_hint(mark)}") from None
    except yaml.reader.ReaderError as error:
        line = data[: error.position].count(b"\n") + 1
        raise InvalidRequest(f"{source}:{line}: this is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise InvalidRequest(f"{source}: a value is nested too deeply, or does not fit its tag.") from None
    if not documents:
        raise InvalidRequest(f"{source}: there is no document in it.")
    return documents


def _hint(mark: yaml.Mark | None) -> str:
    lines = enumerate(((mark and mark.buffer) or "").splitlines(), 1)
    pasted = next((number for number, line in lines if "\u00a0" in line), None)
    return f" Line {pasted} has a no-break space, which YAML does not take for a space." if pasted else ""


def _parsed(source: str, data: bytes) -> Iterator[Document]:
    loader = _Loader(data)
    while loader.check_node():
        node = loader.get_node()
        if not node or node.tag == f"{_TAG}null":
            continue
        if not isinstance(node, yaml.MappingNode):
            raise _mistake(node, "a document must be a mapping, with `kind` and `name`")
        _check(node)
        # By way of JSON, as the server will get it: keys become text, and aliases copies.
        yield Document(source, node, json.loads(json.dumps(loader.construct_document(node))))


def _check(root: yaml.Node) -> None:
    """Before aliases are expanded, since a few lines of them can stand for billions of values."""
    pending, values = [(root, 0)], 0
    while pending:
        node, depth = pending.pop()
        if (values := values + 1) > _MAX_VALUES or depth > MAX_DEPTH:
            raise _mistake(root, f"a document has at most {_MAX_VALUES:,} values, nested at most {MAX_DEPTH} deep")
        if node.tag not in _JSON_TAGS:
            raise _mistake(node, f"the tag {node.tag.removeprefix(_TAG)} has no meaning here")
        if isinstance(node, yaml.SequenceNode):
            pending += [(item, depth + 1) for item in node.value]
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                if not isinstance(key, yaml.ScalarNode) or key.tag not in {*_JSON_TAGS, f"{_TAG}merge"}:
                    raise _mistake(key, "a field's name must be text")
                if key.value in seen:
                    raise _mistake(key, f"{key.value}: is given twice. Documents are separated by a line of ---")
                seen.add(key.value)
                pending.append((value, depth + 1))


def _mistake(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
