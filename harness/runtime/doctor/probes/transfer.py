"""How Mooncake and NIXL would move a KV cache here, given the launch's variables."""

import re
import resource
from collections.abc import Mapping, Sequence

from harness.runtime.doctor.probes import ucx
from harness.runtime.doctor.probes.gids import Port, open_ports
from harness.runtime.doctor.probes.request import Facts, ProbeRequest

# Named one by one, since MinIO's client keeps credentials in MC_ variables.
_SETTINGS = (
    "MC_FORCE_TCP",
    "MC_FORCE_MNNVL",
    "MC_INTRANODE_NVLINK",
    "MC_USE_NVLINK_IPC",
    "MC_GID_INDEX",
    "MC_TE_FILTERS",
    "MOONCAKE_PROTOCOL",
    "SGLANG_MOONCAKE_CUSTOM_MEM_POOL",
    "SGLANG_MOONCAKE_TRANSFER_ENGINE",
    "SGLANG_DISAGGREGATION_NIXL_BACKEND",
    "UCX_TLS",
    "UCX_NET_DEVICES",
    "UCX_IB_GID_INDEX",
)
# With one of these, Mooncake takes its transports or its NICs from a configuration of its own.
_MOONCAKE_CONFIGURED = ("MC_USE_TENT", "MC_USE_TEV1", "MC_CUSTOM_TOPO_JSON")
_MOONCAKE_GID_INDEXES = range(256)
_SGLANG_OPEN_FILES = 65535


def probe(probe_request: ProbeRequest) -> Facts:
    env = probe_request.whole_env()
    yield from ((f"env.{name}", env.get(name)) for name in _SETTINGS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield "transfer.mooncake.open_files", hard  # it raises its own soft limit that far
    if hard >= _SGLANG_OPEN_FILES:  # else SGLang's attempt fails, and raises nothing
        soft = max(soft, _SGLANG_OPEN_FILES)
    yield "transfer.nixl.open_files", soft

    mooncake, nixl = _mooncake_transport(env), _nixl_transport(env)
    yield "transfer.mooncake.transport", mooncake
    yield "transfer.nixl.transport", nixl
    if nixl != "other":
        yield "transfer.nixl.has_cuda", ucx.has_cuda(env.get("UCX_TLS", "all"))
    ports = open_ports() if "auto" in (mooncake, nixl) else []
    if mooncake == "auto":
        yield from _mooncake_ports(env, ports)
    if nixl == "auto":
        yield from _nixl_ports(env, ports)


def _mooncake_transport(env: Mapping[str, str]) -> str:
    """Mooncake asks only whether each of its switches is set, so `0` turns one on."""
    if "MC_FORCE_TCP" in env:
        return "tcp"
    if (
        env.get("MOONCAKE_PROTOCOL", "rdma") != "rdma"  # what that does depends on the build
        or env.get("SGLANG_MOONCAKE_TRANSFER_ENGINE", "te") != "te"
        or any(name in env for name in _MOONCAKE_CONFIGURED)
    ):
        return "other"
    if "MC_INTRANODE_NVLINK" in env:
        return "cuda-ipc"
    if "MC_FORCE_MNNVL" in env:
        return "cuda-ipc" if "MC_USE_NVLINK_IPC" in env else "fabric"
    return "auto"


def _nixl_transport(env: Mapping[str, str]) -> str:
    if env.get("SGLANG_DISAGGREGATION_NIXL_BACKEND", "UCX") != "UCX":
        return "other"
    return "auto" if ucx.has_rdma(env.get("UCX_TLS", "all")) else "no-rdma"


def _mooncake_ports(env: Mapping[str, str], ports: Sequence[Port]) -> Facts:
    if wanted := env.get("MC_TE_FILTERS", "").replace(",", " ").split():
        ports = [port for port in ports if port.device in wanted]
    variable = "MC_GID_INDEX" if "MC_GID_INDEX" in env else "NCCL_IB_GID_INDEX"
    index = None
    if variable in env:
        digits = re.match(r"\s*[-+]?[0-9]+", env[variable])
        number = int(digits[0]) if digits else 0  # as C's atoi reads it
        if number in _MOONCAKE_GID_INDEXES:
            index = number
            yield "transfer.mooncake.gid_setting", f"{variable}={env[variable]}"
    yield from _describe_ports("mooncake", ports, index)


def _nixl_ports(env: Mapping[str, str], ports: Sequence[Port]) -> Facts:
    ports = [port for port in ports if ucx.has_port(env.get("UCX_NET_DEVICES", "all"), port)]
    setting, index = env.get("UCX_IB_GID_INDEX", "auto"), None
    if setting.isdecimal():
        index = int(setting)
        yield "transfer.nixl.gid_setting", f"UCX_IB_GID_INDEX={setting}"
    yield from _describe_ports("nixl", ports, index)


def _describe_ports(backend: str, ports: Sequence[Port], gid_index: int | None) -> Facts:
    usable = [port for port in ports if port.has_gid(gid_index)]
    unusable = [port.name for port in ports if port not in usable]
    link_local = [port.name for port in ports if port.is_link_local(gid_index)]
    tables = [f"{port.name} has {', '.join(map(str, port.gids))}" for port in ports if port.gids]
    yield f"transfer.{backend}.rdma_ports", len(ports)
    yield f"transfer.{backend}.usable_ports", len(usable)
    yield f"transfer.{backend}.ports_without_gid", ", ".join(unusable) or None
    yield f"transfer.{backend}.link_local_ports", ", ".join(link_local) or None
    yield f"transfer.{backend}.gid_indexes", "; ".join(tables) or None
