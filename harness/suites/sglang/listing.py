"""The servers that `list --launches` shows."""

from collections.abc import Iterator, Sequence
from typing import Any

from harness.core import secrets
from harness.core.flags import render_flags
from harness.core.registration import Launch
from harness.engines.command import layout_flags
from harness.serving.resolved_launch import declared_flags
from harness.suites.sglang.parts import FilePart


def describe_servers(parts: Sequence[FilePart], runner: str | None) -> Iterator[dict[str, Any]]:
    for part in parts:
        for server in part.servers:
            has_a_profile = all(machine.has_a_profile for machine in server.machines)
            if runner and has_a_profile and runner not in server.runners:
                continue
            secrets.learn(server.env)
            secrets.learn_arguments(server.command.words)
            yield {
                "id": server.id,
                "file": server.file,
                "model": server.command.model,
                "args": server.command.args,
                "env": server.env,
                "gpus": server.command.gpus,
                "role": server.command.role,
                "variant": server.variant,
                "part": part.id,
                "runners": server.runners,
                "engine": server.is_engine,
            }


def describe_registered(launch: Launch, runner: str | None) -> dict[str, Any]:
    """One server. Without a runner, with the values for its first."""
    target, variant = runner or launch.runners[0], launch.server_variant
    flags = layout_flags(variant) | declared_flags(launch) | launch.flags(target)
    return {
        "id": launch.id,
        "file": launch.file,
        "model": launch.model.id,
        "args": render_flags(flags),
        "env": launch.env(target),
        "gpus": launch.variant.ranks,
        "role": launch.role.kind if launch.role else "plain",
        "variant": launch.variant.name,
        "part": (launch.whole or launch).id,
        "runners": list(launch.runners),
        "engine": False,
    }
