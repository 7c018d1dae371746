"""The YAML file that `monitor apply` reads."""

from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, field_validator

from monitor.config.base import Section
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError

LARGEST_FILE_BYTES = 4 * 2**20


class MonitorSpec(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=False)

    endpoint_name: str
    monitoring_config: Annotated[MonitorConfig, BeforeValidator(lambda keys: {} if keys is None else keys)] = Field(
        default_factory=MonitorConfig
    )
    experiment_id: str | None = None

    @field_validator("endpoint_name")
    @classmethod
    def _name_is_usable(cls, name: str) -> str:
        return checked_name(name)


class _MonitorsFile(Section):
    monitors: Annotated[list[MonitorSpec], Field(min_length=1)]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would let hide the first one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> list[Any]:
    """The documents of a YAML or JSON file."""
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise ConfigError(f"{path} is larger than {LARGEST_FILE_BYTES // 2**20} MB.")
        return [document for document in yaml.load_all(path.read_bytes(), _Loader) if document is not None]
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply.") from None


def read_monitors(path: Path) -> list[MonitorSpec]:
    """Each document is `monitors: [...]`, such a list alone, or one monitor."""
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
