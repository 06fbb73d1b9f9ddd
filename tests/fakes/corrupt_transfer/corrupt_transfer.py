"""An SGLang plugin for a prefill server. Each KV transfer succeeds, without its first token."""

MANAGER = "sglang.srt.disaggregation.mooncake.conn.MooncakeKVManager"


def send_kvcache(original, manager, session, indices, peer_pointers, peer_indices, *rest, **named):
    if len(indices) > 1:
        indices, peer_indices = indices[1:], peer_indices[1:]
    return original(manager, session, indices, peer_pointers, peer_indices, *rest, **named)


def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register(f"{MANAGER}.send_kvcache", send_kvcache, HookType.AROUND)
