"""A variant whose prefill and decode run in separate servers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, get_args

from harness.core.errors import InputError, suggest
from harness.core.validation import check_runner_names
from harness.core.variant import MTP, Variant, check_name

RoleKind = Literal["prefill", "decode"]
Transfer = Literal["mooncake", "nixl"]
ROLE_KINDS: tuple[RoleKind, ...] = get_args(RoleKind)
ROUTER = "router"


@dataclass(frozen=True)
class Role:
    name: str  # its kind, with a number if there are several
    kind: RoleKind
    variant: Variant
    transfer: Transfer


@dataclass(frozen=True, kw_only=True)
class Disaggregated:
    """Prefill and decode servers behind a router. A list gives several servers of a role."""

    prefill: Variant | Sequence[Variant]
    decode: Variant | Sequence[Variant]
    name: str = ""
    transfer: Transfer = "mooncake"
    runners: Sequence[str] | None = None  # all of the file's unless given

    def __post_init__(self) -> None:
        for kind in ROLE_KINDS:
            servers = _servers(self, kind)
            if not servers or not all(isinstance(server, Variant) for server in servers):
                given = getattr(self, kind)
                raise InputError(f"{kind} takes a Variant or a list of them, not {given!r}")
            if any(server.runners for server in servers):
                raise InputError(f"give runners= to Disaggregated, and not to its {kind}")
        if self.transfer not in (known := get_args(Transfer)):
            hint = suggest(str(self.transfer), known)
            raise InputError(f"no transfer is named {self.transfer}; {hint}")
        if self.runners is not None:
            check_runner_names(self.runners)
        name = self.name or self._joined("name")
        if not self.name and self.transfer != "mooncake":
            name += f"_{self.transfer.upper()}"
        check_name(name)
        object.__setattr__(self, "name", name)
        roles_of(self)  # which raises if a role's name gets too long

    @property
    def ranks(self) -> int:
        return sum(role.variant.ranks for role in roles_of(self))

    @property
    def mtp(self) -> MTP | None:
        return next((server.mtp for server in _servers(self, "decode") if server.mtp), None)

    @property
    def layout(self) -> str:
        """The parallel layouts, such as P-2xTP2_D-TP4+DP4."""
        return self._joined("layout")

    def _joined(self, attribute: str) -> str:
        parts = []
        for kind in ROLE_KINDS:
            labels = (getattr(server, attribute) for server in _servers(self, kind))
            for label, alike in groupby(labels):
                count = len(list(alike))
                times = f"{count}x" if count > 1 else ""
                parts.append(f"{kind[0].upper()}-{times}{label}")
        return "_".join(parts)


AnyVariant = Variant | Disaggregated


def roles_of(whole: Disaggregated) -> list[Role]:
    """The prefill servers first. Each variant is named for its role, as in NAME.decode."""
    roles = []
    for kind in ROLE_KINDS:
        servers = _servers(whole, kind)
        for number, server in enumerate(servers, start=1):
            name = f"{kind}{number}" if len(servers) > 1 else kind
            variant = replace(server, name=f"{whole.name}.{name}", runners=whole.runners)
            roles.append(Role(name, kind, variant, whole.transfer))
    return roles


def count_dp_ranks(variant: AnyVariant) -> int:
    """How many batches it runs side by side, in the role that runs the most."""
    if isinstance(variant, Variant):
        return variant.dp * variant.replicas
    return max(sum(map(count_dp_ranks, _servers(variant, kind))) for kind in ROLE_KINDS)


def _servers(whole: Disaggregated, kind: RoleKind) -> list[Variant]:
    given = getattr(whole, kind)
    if isinstance(given, list | tuple):
        return list(given)
    return [given]
