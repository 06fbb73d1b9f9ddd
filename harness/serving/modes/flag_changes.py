"""What a mode changed in a launch, as lines for its list of substitutions."""

import shlex
from collections.abc import Mapping

from harness.core.flags import Flags, render_flags


def describe_flag_changes(before: Flags, after: Flags) -> list[str]:
    changes = {
        "flags dropped": {k: v for k, v in before.items() if after.get(k) != v},
        "flags set": {k: v for k, v in after.items() if before.get(k) != v},
    }
    return [f"{kind}: {shlex.join(render_flags(f))}" for kind, f in changes.items() if f]


def describe_variables(env: Mapping[str, str]) -> str:
    return "variables set: " + " ".join(f"{name}={value}" for name, value in env.items())
