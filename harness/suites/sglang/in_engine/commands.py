"""Read the command that a test gives to Popen."""

import re
import shlex
from pathlib import PurePath
from typing import Any

_SHELL_SYNTAX = re.compile(r"[$`|&;<>(){}*?~#\n\[]|^\s*(\w+=|exec |source |cd |\. )")


def command_in(args: Any, is_for_a_shell: object) -> tuple[list[str], bool]:
    """Its words, and whether only a shell can run it."""
    argv = list(map(str, args)) if isinstance(args, list | tuple) else [str(args)]
    if is_for_a_shell:
        script = argv[0]
    elif len(argv) == 3 and argv[1] == "-c" and PurePath(argv[0]).name in ("sh", "bash"):
        script = argv[2]
    else:
        return argv, False
    try:
        return shlex.split(script), bool(_SHELL_SYNTAX.search(script))
    except ValueError:
        return script.split(), True
