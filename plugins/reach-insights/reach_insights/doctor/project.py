"""Does everything load that a worker would load?"""

from collections.abc import Iterator

from reach_core import Reach, ReachError
from reach_core.extend import Host, suggest
from reach_insights.doctor.finding import Finding
from reach_insights.doctor.services import make_adapters
from reach_insights.settings import InsightsSettings


def misconfigured(error: Exception) -> Finding:
    message = str(error).removeprefix("configuration: ")
    return Finding("configuration", "problem", message, "Correct it in reach.toml, its apps or the REACH_* variables.")


def check_configuration(reach: Reach) -> list[Finding]:
    config, findings = reach.config, []
    for load in (
        lambda: reach.installed,
        lambda: config.section("insights", InsightsSettings),
        lambda: make_adapters(reach),
        Host(reach).start_observers,
    ):
        try:
            load()
        except ReachError as error:
            findings.append(misconfigured(error))
    if findings:
        return findings
    for name, agent in reach.installed.items():
        model = config.options(name, agent.options, None).model
        if model != "default" and model not in config.models:
            message = f"agent {name} uses the model {model!r}, which is not configured{suggest(model, config.models)}"
            findings.append(Finding("configuration", "problem", message, f"Add [models.{model}] to reach.toml."))
    findings += _check_tables(reach)
    return findings or [Finding("configuration", "ok", f"agents in {config.root} and plugins: {len(reach.installed)}")]


def _check_tables(reach: Reach) -> Iterator[Finding]:
    """A worker refuses only the names that resemble its own. Any other may be as wrong, so it gets a warning here."""
    config = reach.config
    tags = {tag for name, agent in reach.installed.items() for tag in config.options(name, agent.options, None).tags}
    groups = tuple(f"{name}." for name, agent in reach.installed.items() if agent.discover)
    agents = [name for name in config.agents if not name.startswith(groups)]  # a group checks its own inner names
    for table, written, known in (("agents", agents, set(reach.installed)), ("tags", config.tags, tags)):
        for name in written:
            if name not in known and name not in config.served_elsewhere:
                message = f"[{table}.{name}] applies to no installed agent{suggest(name, known)}"
                remedy = f'Correct it or, if it is for another program, set served_elsewhere = ["{name}"].'
                yield Finding("configuration", "warning", message, remedy)


def check_plugins(reach: Reach) -> list[Finding]:
    """Run this last: a plugin's problems show as its hooks are called."""
    statuses = reach.overview.plugins()
    findings = [
        Finding(
            "plugins",
            "problem",
            f"{status.name}: {problem}",
            f'Repair or uninstall {status.distribution}, or add "{status.name}" to `disabled` under [plugins].',
        )
        for status in statuses
        for problem in status.problems
    ]
    return findings or [Finding("plugins", "ok", ", ".join(status.name for status in statuses if not status.disabled))]
