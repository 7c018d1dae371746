"""Commands that create, show, change and delete monitors."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import monitor as api
from monitor.cli.output import JsonFlag, Name, print_json, print_table, say
from monitor.common.secrets import masked, scrub
from monitor.errors import ConfigError

Settings = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Such as source=logs/ sample=0.05 judge.model=local metrics=safety."),
]
Experiment = Annotated[str | None, typer.Option(help="Groups monitors and evaluation runs.")]
_TEXT_KEYS = ("source", "source.url", "schedule", "judge.project")


def apply(file: Annotated[Path, typer.Argument(help="A YAML file of monitors.")], as_json: JsonFlag = False) -> None:
    """Create or update the monitors that a file describes."""
    from monitor.api.monitors import apply_monitors
    from monitor.api.readiness import introduction
    from monitor.config.files import read_monitors
    from monitor.registry.discovery import open_registry

    specs = read_monitors(file)
    registry = open_registry()
    results = apply_monitors(registry, specs)
    if as_json:
        print_json([{"endpoint_name": monitor.endpoint_name, "result": result} for monitor, result in results])
        return
    for monitor, result in results:
        paused = " (it stays paused until `monitor resume`)" if monitor.config.paused else ""
        say(introduction(registry, monitor) if result == "created" else f"{monitor.endpoint_name}: {result}{paused}")


def create(name: Name, settings: Settings = None, experiment_id: Experiment = None) -> None:
    """Create a monitor."""
    api.create_monitor(name, _parsed_settings(settings or []), experiment_id)


def update(name: Name, settings: Settings = None, experiment_id: Experiment = None) -> None:
    """Change some of a monitor's settings, and keep the others."""
    if not settings and experiment_id is None:
        raise ConfigError("Name what to change, as in: monitor update NAME sample=0.05")
    api.update_monitor(name, _parsed_settings(settings or [], api.get_monitor(name).monitoring_config), experiment_id)
    say(f"{name}: updated")


def _parsed_settings(settings: list[str], current: dict[str, Any] | None = None) -> dict[str, Any]:
    """KEY=VALUE arguments as a configuration. A dotted key changes one entry of its section in `current`."""
    keys: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise ConfigError(
                f"Expected KEY=VALUE, not {scrub(setting)!r}. Put a glob in quotes, or the shell expands it."
            )
        value = _value(key, text)
        *parents, last = key.split(".")
        # `update_monitor` itself merges the sections judge and source.
        if parents and parents[0] not in ("judge", "source") and current and isinstance(current.get(parents[0]), dict):
            keys.setdefault(parents[0], current[parents[0]])
        section = keys
        for parent in parents:
            if parent == "source" and isinstance(section.get(parent), str):
                section[parent] = {"url": section[parent]}
            section = section.setdefault(parent, {})
            if not isinstance(section, dict):
                raise ConfigError(f"{parent} is given both as a value and as a section.")
        if last == "source" and last in section:
            section, last = section[last], "url"
        section[last] = value
    return keys


def _value(key: str, text: str) -> Any:
    """A setting's value: YAML if it is one word or opens with a bracket or quote, and otherwise the text as typed."""
    from monitor.config.files import yaml_documents

    if not text.strip():  # as an unset shell variable leaves it
        raise ConfigError(f"{key} has no value; to unset it, write {key}=null.")
    if key in _TEXT_KEYS and text[0] != "{":
        return None if text == "null" else text
    is_yaml = text[0] in "[{\"'" or re.fullmatch(r"\w[\w.]*|[-+.][\d.]+", text)
    value = yaml_documents(text, f"The value of {key}")[0] if is_yaml else text
    return value.split(",") if key == "metrics" and isinstance(value, str) else value


def list_all(as_json: JsonFlag = False) -> None:
    """List the monitors."""
    from monitor.common.home import home_path

    shown = [_shown(monitor) for monitor in api.list_monitors()]
    if as_json:
        print_json(shown)
    elif not shown:
        say(f"There are no monitors in {home_path()}. Add one with `monitor create` or `monitor apply`.")
    else:
        rows = []
        for each in shown:
            config, table = each["monitoring_config"], each["evaluated_traces_table"]
            schedule = "paused" if config["paused"] else config["schedule"]
            rows.append((each["endpoint_name"], schedule, config["sample"], ", ".join(config["metrics"]), table))
        print_table(["monitor", "schedule", "sample", "metrics", "table"], rows)


def get(name: Name, as_json: JsonFlag = False) -> None:
    """Show a monitor's settings."""
    import yaml

    shown = _shown(api.get_monitor(name))
    if as_json:
        print_json(shown)
    else:
        say(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, width=120).rstrip())


def _shown(monitor: "api.Monitor") -> dict[str, Any]:
    from monitor.config.channels import Channel

    return asdict(monitor) | {"monitoring_config": masked(monitor.monitoring_config, Channel.secret_keys())}


def pause(name: Name) -> None:
    """Stop a monitor's runs until it is resumed."""
    api.pause_monitor(name)
    say(f"{name}: paused")


def resume(name: Name) -> None:
    """Resume a paused monitor; it catches up."""
    api.resume_monitor(name)
    say(f"{name}: resumed")


def delete(name: Name) -> None:
    """Delete a monitor; its table stays."""
    say(f"{name}: deleted. Its rows stay in the table {api.delete_monitor(name).evaluated_traces_table}.")


def preview(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A path, a folder, a glob in quotes, or a URL.")],
    settings: Settings = None,
    table: Annotated[str | None, typer.Option(help="In a database; short for source.table=NAME.")] = None,
    sample: Annotated[float | None, typer.Option(help="The fraction judged; by default, 0.1.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 3,
    as_json: JsonFlag = False,
) -> None:
    """Show how a source would be read, and what it would cost."""
    config = _parsed_settings([f"source={source}", *(settings or [])])
    place = config.pop("source")
    if table:
        place = (place if isinstance(place, dict) else {"url": place}) | {"table": table}
    found = api.preview(place, config | ({} if sample is None else {"sample": sample}), rows=rows)
    print_json(asdict(found)) if as_json else say(found)
    if found.problems:
        raise typer.Exit(1)
