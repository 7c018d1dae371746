"""Reading YAML strictly, and the file of monitors that `monitor apply` takes."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from monitor.config.base import Section
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError

LARGEST_FILE_BYTES = 4 * 2**20
_TAG = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"[-+]?(0|[1-9][\d_]*|[\d_]*\.[^:]*)")
_NAMING_KEYS = ("endpoint_name", "experiment_id", "name", "alias", "table", "project")


class MonitorSpec(Section):
    model_config = ConfigDict(str_strip_whitespace=False)

    endpoint_name: str
    monitoring_config: Annotated[MonitorConfig, BeforeValidator(lambda keys: {} if keys is None else keys)] = Field(
        default_factory=MonitorConfig
    )
    experiment_id: str | None = None

    @field_validator("endpoint_name")
    @classmethod
    def _name_is_usable(cls, name: str) -> str:
        return checked_name(name)

    @field_validator("experiment_id")
    @classmethod
    def _experiment_is_usable(cls, name: str | None) -> str | None:
        return checked_name(name, "experiment_id") if name else None


class _MonitorsFile(Section):
    monitors: Annotated[list[MonitorSpec], Field(min_length=1)]


class _Loader(yaml.SafeLoader):
    """Reads what people mean, where YAML 1.1 would read 007 as 7, 1:30 as 90, or let a key hide an earlier one."""

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        kind = node.tag.removeprefix(_TAG)
        if kind == "timestamp" or (kind in ("int", "float") and not _DECIMAL.fullmatch(node.value)):
            return _as_text(node)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for place, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
            if key.value.endswith("budget_usd") and value.value == "":  # as a template with no variable leaves it
                raise yaml.MarkedYAMLError(problem=f"{key.value} is empty; null lifts it", problem_mark=key.start_mark)
            is_name = key.value in _NAMING_KEYS and isinstance(value, yaml.ScalarNode) and value.tag != f"{_TAG}null"
            if key.tag != f"{_TAG}merge":
                node.value[place] = _as_text(key), _as_text(value) if is_name else value
        return node


def _as_text(node: yaml.ScalarNode) -> yaml.ScalarNode:
    return yaml.ScalarNode(f"{_TAG}str", node.value, node.start_mark, node.end_mark)


def yaml_documents(text: str | bytes, where: object) -> list[Any]:
    try:
        return list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        mark, problem = error.problem_mark, error.problem
        if mark and mark.buffer and mark.pointer and mark.buffer.startswith("${", mark.pointer - 1):
            problem = "inside {...} or [...], ${NAME} needs quotes"
        raise ConfigError(f"{where}{f', line {mark.line + 1}' if mark else ''}: not valid YAML: {problem}.") from None
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            raise ConfigError(f"{where} holds the character U+{error.character:04X}, which YAML forbids.") from None
        raise ConfigError(f"{where} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, LookupError):
        raise ConfigError(f"{where}: not valid YAML: a value is too long for a number, or unlike its tag.") from None
    except RecursionError:
        raise ConfigError(f"{where} is nested too deeply.") from None


def read_yaml(path: Path) -> list[Any]:
    """The documents of a YAML or JSON file."""
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise ConfigError(f"{path} is larger than {LARGEST_FILE_BYTES // 2**20} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    return [document for document in yaml_documents(content, path) if document is not None]


def read_monitors(path: Path) -> list[MonitorSpec]:
    """The monitors of a file. Each YAML document is `monitors: [...]`, such a list alone, or one monitor."""
    specs = []
    for document in read_yaml(path) or [{}]:
        if isinstance(document, list):
            document = {"monitors": document}
        elif isinstance(document, Mapping) and "endpoint_name" in document:
            document = {"monitors": [document]}
        try:
            specs += _MonitorsFile.parse(document).monitors
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
    for name, count in Counter(spec.endpoint_name for spec in specs).items():
        if count > 1:
            raise ConfigError(f"{path} describes {name!r} {count} times.")
    folder = path.absolute().parent
    return [s.model_copy(update={"monitoring_config": s.monitoring_config.anchored(folder)}) for s in specs]
