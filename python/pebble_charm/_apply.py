"""The steps of `Container.apply`, for this project's daemon and for upstream's."""

import dataclasses

import ops

from ._daemon import Daemon
from ._files import Files, push_files
from ._plain import PlainDaemon
from ._summary import level_of
from ._timeout import replan_timeout
from ._values import ApplyResult, Reason, Step

# The seconds to wait for a replan that only retries a config that had already failed. This is enough for a plain
# start, or for a quick failure.
_RETRY_WAIT = 2.0
# The seconds to wait for a replan that has nothing to do. Without this limit, the wait would last as long as any start
# that is already under way.
_IDLE_WAIT = 0.5


@dataclasses.dataclass(frozen=True)
class Application:
    """The arguments of one `apply`."""

    container: ops.Container
    label: str
    layer: str
    files: Files
    timeout: float | None

    def send_to_ours(self, daemon: Daemon) -> tuple[ApplyResult, list[Reason]]:
        """Return the result, and the failures that the replan was still retrying when the wait ended."""
        problems = [r for r in daemon.status().reasons if r.kind == "service" and r.state not in ("stale", "stopped")]
        failing_config = (daemon.plan(), _hashes(daemon)) if problems else None
        if self.files:
            # The preview raises if the daemon would refuse the layer, before any file has been changed.
            daemon.preview(self.label, self.layer)
        push_files(self.container, self.files)
        daemon.add_layer(self.label, self.layer, True)
        # A preview rereads the watched files, which also brings the hashes below up to date.
        steps = daemon.preview()
        plan = daemon.plan()

        # If this same config was already failing or starting, a full wait for it would hold up every hook.
        retry = failing_config is not None and failing_config == (plan, _hashes(daemon))
        if self.timeout is not None:
            timeout = self.timeout
        elif not steps:
            timeout = _IDLE_WAIT
        elif retry:
            timeout = _RETRY_WAIT
        else:
            timeout = replan_timeout(plan, steps)
        result = daemon.replan(timeout)
        retried = [r for r in problems if retry and result.pending and level_of(r) == "blocked"]
        return dataclasses.replace(result, steps=steps), retried

    def send_to_plain(self, daemon: PlainDaemon) -> ApplyResult:
        # Upstream has no preview, so the layer goes first. If it is refused, no file has been changed.
        daemon.add_layer_if_changed(self.label, self.layer)
        push_files(self.container, self.files)
        if not daemon.needs_replan():
            return ApplyResult()
        plan = daemon.plan()
        longest = replan_timeout(plan, [Step(name, "restart") for name in plan["services"]])
        return daemon.replan(longest if self.timeout is None else self.timeout)


def _hashes(daemon: Daemon) -> dict[str, str]:
    """Map each service to the hash of the config that the plan gives it."""
    return {service.name: service.plan_hash for service in daemon.services()}
