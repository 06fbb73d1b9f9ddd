"""How SGLang is told to run prefill and decode apart."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from harness.core.disaggregated import ROLE_KINDS, Role, RoleKind
from harness.core.flags import Flags

MODE_FLAG = "--disaggregation-mode"
TRANSFER_FLAG = "--disaggregation-transfer-backend"
BOOTSTRAP_PORT_FLAG = "--disaggregation-bootstrap-port"
NICS_FLAG = "--disaggregation-ib-device"
ROUTER_MODULE = "sglang_router"
# What pip calls the modules that the engine's Python needs. A transfer's module has its name.
PACKAGES = {
    ROUTER_MODULE: "sglang-router",
    "mooncake": "mooncake-transfer-engine",
    "nixl": "nixl",
}
# Not all that begin with MC_, since MinIO's client keeps credentials in such variables.
MOONCAKE_VARIABLES = r"MC_(FORCE_\w+|GID_INDEX|INTRANODE_NVLINK)|MOONCAKE_PROTOCOL"
CPU_ENV = {"MC_FORCE_TCP": "1", "MOONCAKE_PROTOCOL": "tcp"}
# The watchdog ends a hang, so the router need not cut a long reply short.
_ROUTER_TIMEOUT_S = 86400
# SGLang connects to no such host. It takes this value to mean that the transfer is left out.
_NO_PEER = "2.2.2.2"


def role_flags(role: Role) -> Flags:
    return {MODE_FLAG: (role.kind,), TRANSFER_FLAG: (role.transfer,)}


def role_in(flags: Flags) -> RoleKind | None:
    """`flags` have their full names, here and in the next."""
    return next((kind for kind in ROLE_KINDS if flags.get(MODE_FLAG) == (kind,)), None)


def transfer_in(flags: Flags) -> str | None:
    if not role_in(flags):
        return None
    return "".join(flags.get(TRANSFER_FLAG, ())) or "mooncake"


def bootstrap_port(ports: range) -> int:
    """Where decode servers find a prefill server, given the ports of its first node."""
    return ports[-2]


def without_a_peer() -> dict[str, object]:
    """What a request needs to be served by one role alone, as in SGLang's own warm-up."""
    return {"bootstrap_host": _NO_PEER, "bootstrap_room": secrets.randbits(62)}


def router_argv(
    python: Path,
    host: str,
    port: int,
    prefills: Sequence[tuple[str, int]],
    decodes: Sequence[str],
    wrapper: Path | None,
) -> list[str]:
    """`prefills` has each URL with its bootstrap port. A `wrapper` stands in for the module."""
    argv = [str(python), "-m", f"{ROUTER_MODULE}.launch_router"]
    if wrapper:
        argv[1:] = [str(wrapper)]
    argv += ["--pd-disaggregation", "--mini-lb", "--host", host, "--port", str(port)]
    argv += ["--request-timeout-secs", str(_ROUTER_TIMEOUT_S)]
    for url, bootstrap in prefills:
        argv += ["--prefill", url, str(bootstrap)]
    for url in decodes:
        argv += ["--decode", url]
    return argv
