"""What a server's /server_info says of it."""

from collections.abc import Mapping
from typing import Any

from harness.core.disaggregated import ROLE_KINDS, AnyVariant, Disaggregated
from harness.core.records import Mode
from harness.core.variant import MTP, Variant
from harness.engines.solo_flags import WEIGHT_VERSION


def is_router(info: Mapping[str, Any]) -> bool:
    return "prefill" in info


def servers_in(info: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Those behind a router. Any other server stands for itself."""
    if not is_router(info):
        return [info]
    return [server for kind in ROLE_KINDS for server in info[kind]]


def whole_layout_of(info: Mapping[str, Any]) -> AnyVariant:
    if not is_router(info):
        return layout_of(info)
    prefill, decode = ([layout_of(each) for each in info[kind]] for kind in ROLE_KINDS)
    return Disaggregated(prefill=prefill, decode=decode)


def layout_of(info: Mapping[str, Any]) -> Variant:
    """The parallel layout that /server_info describes, in either generation's terms."""
    dp, replicas = info.get("attn_dp_size") or 1, info.get("dp_size") or 1
    if info.get("enable_dp_attention") or dp > 1:
        dp, replicas = max(dp, replicas), 1
    mtp = None
    if info.get("speculative_algorithm"):
        mtp = MTP(info.get("speculative_num_steps") or 1)
    ep, pp = info.get("ep_size") or 1, info.get("pp_size") or 1
    return Variant(tp=info["tp_size"], dp=dp, ep=ep, pp=pp, replicas=replicas, mtp=mtp)


def mode_of(info: Mapping[str, Any]) -> Mode:
    if info.get("weight_version") == WEIGHT_VERSION:
        return "solo"
    if info.get("load_format") == "dummy":
        return "rehearsal"
    if info.get("device") == "cpu":
        return "cpu"
    return "real"
