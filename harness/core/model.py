from dataclasses import KW_ONLY, dataclass, field

from harness.core.errors import InputError
from harness.core.per_runner import Args, Env, check_args_and_env

# The id of the 3 MB DeepSeek-V3 that the harness makes itself.
TINY_MOE = "moe-harness/tiny-moe"
# Stands for the model of a test that has none.
NO_MODEL = "moe-harness/no-model"


@dataclass(frozen=True)
class Model:
    """A hub id or a folder, with the flags and variables that all its variants need."""

    id: str
    _: KW_ONLY
    revision: str | None = None
    args: Args = ()
    env: Env = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id.strip():
            raise InputError(f"a Model takes a hub id or a folder as a string, not {self.id!r}")
        if self.revision is not None and not (isinstance(self.revision, str) and self.revision):
            raise InputError(f"revision must name a branch, tag or commit, not {self.revision!r}")
        check_args_and_env(self.args, self.env)
