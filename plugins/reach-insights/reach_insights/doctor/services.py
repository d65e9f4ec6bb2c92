"""Makes what a worker would make when it starts, without starting any of it, so that its problems show."""

from reach_core import AgentOptions, ConfigError, ModelAdapter, Reach
from reach_core.extend import Completer, Host


def make_services(reach: Reach) -> list[object]:
    """Raises `ConfigError` as a worker would. Any other failure is reported as a problem of its plugin."""
    plugins, services = Host(reach).plugins, []
    for plugin, service in plugins.collect("reach_services", config=reach.config):
        try:
            services.append(service(reach))
        except ConfigError:
            raise
        except Exception as error:
            plugins.report(plugin, f"its service failed to start: {type(error).__name__}: {error}")
    return services


def make_adapters(reach: Reach) -> dict[str, ModelAdapter]:
    """One for each `[models.X]`."""
    completer = next(service for service in make_services(reach) if isinstance(service, Completer))
    return {name: completer.adapter(AgentOptions(model=name)) for name in reach.config.models}
