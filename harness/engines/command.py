"""The flags and variables that start SGLang, in the newest version's spelling."""

import os
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from harness.core.errors import InputError
from harness.core.flags import Flags, parse_flags, render_flags
from harness.core.variant import Variant, draft_of
from harness.engines.flag_names import meanings_of

HOST = "127.0.0.1"
FRACTION_FLAG = "--mem-fraction-static"
DRAFT_MODEL_FLAGS = ("--speculative-draft-model-path", "--speculative-draft-model")
DRAFT_REVISION_FLAG = "--speculative-draft-model-revision"
FP4_EXPERTS_VARIABLE = "SGLANG_DSV4_FP4_EXPERTS"
CORE_BINDING_VARIABLE = "SGLANG_CPU_OMP_THREADS_BIND"
CPU_ENGINE_ENV = {
    "SGLANG_USE_CPU_ENGINE": "1",
    "SGLANG_NCCL_SO_PATH": "none.so",  # else a CUDA build of torch makes it try NCCL
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
}
# The shared memory of SGLang, Python, CUDA and NCCL, which they do not always remove.
SHARED_MEMORY = (
    "/dev/shm/sgl_shm_*",
    "/dev/shm/sglang_loads_*",
    "/dev/shm/multi_tokenizer_args_*",
    "/dev/shm/psm_*",
    "/dev/shm/cuda.shm.*",
    "/dev/shm/nccl-*",
)
_LAST_WITHOUT_DRAFTS_IN_STAGES = (0, 5, 17)  # as far as is known

# If the user gave these, the server would no longer match its lease or its variant's name.
_ADVICE_ON_OWNED_FLAGS = {
    "use Variant(tp=)": "--tp --tp-size --tensor-parallel-size",
    "use Variant(dp=) or Variant(replicas=)": (
        "--dp --dp-size --data-parallel-size --enable-dp-attention "
        "--attn-dp-size --attention-data-parallel-size"
    ),
    "use Variant(ep=)": "--ep --ep-size --expert-parallel-size",
    "use Variant(pp=)": "--pp --pp-size --pipeline-parallel-size",
    "use Model(...)": "--model --model-path --revision",
    "the harness leases the address": "--host --port --nccl-port --dist-init-addr --nccl-init-addr",
    "the harness leases the GPUs": "--base-gpu-id --gpu-id-step --nnodes --node-rank",
}
OWNED_FLAGS = " ".join(_ADVICE_ON_OWNED_FLAGS.values()).split()


def check_user_settings(flags: Flags, env: Mapping[str, str]) -> None:
    for advice, names in _ADVICE_ON_OWNED_FLAGS.items():
        if owned := [flag for flag in flags if set(meanings_of(flag)) & set(names.split())]:
            raise InputError(f"{min(owned)} cannot be given as a flag: {advice}")
    if "CUDA_VISIBLE_DEVICES" in env:
        raise InputError("CUDA_VISIBLE_DEVICES cannot be in env: the harness leases the GPUs")


def check_stages_can_draft(
    variant: Variant, role: str | None, env: Mapping[str, str], version: Version
) -> None:
    if variant.pp == 1 or not variant.mtp:
        return
    if version.release <= _LAST_WITHOUT_DRAFTS_IN_STAGES:
        raise InputError(f"SGLang {version} cannot combine pp with MTP")
    if role != "prefill" and not is_on(env.get("SGLANG_ENABLE_PP_SPEC", "")):
        raise InputError("SGLang combines pp with MTP only in a prefill server")


def is_on(value: str) -> bool:
    """As SGLang reads a variable."""
    return value.lower() in ("1", "true", "yes", "y")


def layout_flags(variant: Variant) -> Flags:
    sizes = {
        "--attn-dp-size": variant.dp,
        "--ep-size": variant.ep,
        "--pp-size": variant.pp,
        "--dp-size": variant.replicas,
    }
    args = [f"--tp-size={variant.tp}", *(f"{flag}={n}" for flag, n in sizes.items() if n > 1)]
    if mtp := variant.mtp:
        args += [
            f"--speculative-algorithm={mtp.algorithm}",
            f"--speculative-num-steps={mtp.steps}",
            f"--speculative-eagle-topk={mtp.topk}",
            f"--speculative-num-draft-tokens={mtp.draft_tokens or mtp.steps + 1}",
        ]
    return parse_flags(args)


def draft_flags(variant: Variant) -> Flags:
    if not (draft := draft_of(variant.mtp)):
        return {}
    flags: Flags = {DRAFT_MODEL_FLAGS[0]: (draft.id,)}
    if draft.revision:
        flags[DRAFT_REVISION_FLAG] = (draft.revision,)
    return flags


def fraction_flags(fraction: float | None) -> Flags:
    if not fraction:
        return {}
    return {FRACTION_FLAG: (f"{fraction:g}",)}


def address_flags(variant: Variant, host: str, ports: range, node: int) -> Flags:
    """HTTP ports come from the first half of `ports`, and all others from the second."""
    args = [f"--host={host}", f"--port={ports[node]}"]
    if variant.replicas == 1:  # replicas each need their own, which SGLang picks
        args.append(f"--nccl-port={ports[-1]}")
    return parse_flags(args)


def rendezvous_flags(variant: Variant, host: str, ports: range, node: int, nodes: int) -> Flags:
    """`host` and `ports` are the first node's."""
    args = []
    if variant.dp > 1 or nodes > 1:  # else SGLang would take --port plus 233, outside the lease
        args.append(f"--dist-init-addr={host}:{ports[len(ports) // 2]}")
    if nodes > 1:
        args += [f"--nnodes={nodes}", f"--node-rank={node}"]
    return parse_flags(args)


def launch_argv(python: Path, flags: Flags, wrapper: Path | None = None) -> list[str]:
    """A `wrapper` is a script that takes `-m` as Python does."""
    program = map(str, filter(None, (python, wrapper)))
    return [*program, "-m", "sglang.launch_server", *render_flags(flags)]


def no_proxy_with(*hosts: str) -> str:
    given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    return ",".join(dict.fromkeys(filter(None, [*given.split(","), *hosts])))


def address_env(host: str, interface: str | None) -> dict[str, str]:
    env = {
        "SGLANG_HOST_IP": host,  # else it probes an outside address
        "no_proxy": no_proxy_with(host),  # its warm-up calls itself
    }
    if interface:
        env["GLOO_SOCKET_IFNAME"] = interface
    return env


def store_env(folder: Path) -> dict[str, str]:
    """Ranks meet in a file, since torch's TCP store would listen on every interface."""
    return {"SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{folder / 'store'}"}


def cpu_flags(variant: Variant) -> Flags:
    args = ["--device=cpu", "--attention-backend=torch_native"]
    if variant.mtp:
        args.append("--speculative-draft-attention-backend=intel_amx")
    return parse_flags(args)


def cpu_env(variant: Variant, ranks_before: int = 0) -> dict[str, str]:
    """`ranks_before` are those of other servers, which have taken the first cores."""
    cores, ranks = (
        sorted(os.sched_getaffinity(0)),
        range(ranks_before, ranks_before + variant.ranks),
    )
    binding = "|".join(str(cores[rank % len(cores)]) for rank in ranks)
    return CPU_ENGINE_ENV | {CORE_BINDING_VARIABLE: binding, "CUDA_VISIBLE_DEVICES": ""}
