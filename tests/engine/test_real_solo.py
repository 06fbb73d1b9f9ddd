"""A solo rank of real SGLang, against rank 0 of the real launch, and the mirror on real torch."""

import json
import subprocess

import pytest

from harness.runtime.provision.cpu_engine import install_cpu_engine
from harness.runtime.provision.python import cpu_engine_python
from support import GENERATES, REPO, slow

pytestmark = pytest.mark.engine

# An SGLang plugin that notes the shape of every tensor in rank 0's models and KV pools.
PLUGIN = """
import json, os, torch

def shapes(value):
    if isinstance(value, (list, tuple)):
        return [shapes(each) for each in value]
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, torch.Tensor) else None

def note(original, runner, *args, **options):
    if torch.distributed.get_rank() == 0:
        tensors = {"model": runner.model.state_dict(), "pool": vars(runner.token_to_kv_pool)}
        found = {kind: {k: shapes(v) for k, v in named.items()} for kind, named in tensors.items()}
        with open(os.environ["SHAPES"], "a") as file:
            print(json.dumps(found | {"tokens": runner.max_total_num_tokens}), file=file)
    return original(runner, *args, **options)

def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    target = "sglang.srt.model_executor.model_runner.ModelRunner.init_attention_backends"
    HookRegistry.register(target, note, HookType.AROUND)
"""
COLLECTIVES = """
import torch, torch.distributed as dist
from harness.runtime.provision.solo_rank.mirror import MirrorNccl, start_world
from harness.runtime.provision.solo_rank.settings import MirrorError

start_world(dist.init_process_group, 4)
mine, whole, objects = torch.tensor([1, 2]), torch.zeros(8, dtype=int), [None] * 4
dist.all_gather_into_tensor(whole, mine)
dist.all_gather_object(objects, "a")
dist.gather_object("a", objects)
dist.reduce_scatter_tensor(mine, torch.arange(8))
print(whole.tolist(), objects, mine.tolist())
for unknown in (
    lambda: dist.send(mine, 1),
    lambda: dist.broadcast(mine, 1),
    lambda: dist.all_to_all([mine] * 4, [mine] * 4),
    lambda: MirrorNccl(dist.group.WORLD, "cpu").recv(mine, 1),
):
    try:
        unknown()
    except MirrorError as error:
        print(error)
"""


@pytest.mark.parametrize(
    "variant",
    ["tp=2", slow("tp=2, ep=2"), slow("tp=2, dp=2"), slow("tp=2, dp=2, mtp=MTP(steps=2)")],
)
def test_a_solo_rank_has_the_tensors_and_the_pool_of_rank_0(project, variant):
    project.write("plugin/shapes.py", PLUGIN)
    project.write("plugin/shapes-1.dist-info/METADATA", "Name: shapes\nVersion: 1\n")
    project.write(
        "plugin/shapes-1.dist-info/entry_points.txt", "[sglang.srt.plugins]\ns = shapes:register"
    )
    env = {"PYTHONPATH": str(project.root / "plugin")}
    project.register(f"Variant({variant}, env={env}, args=['--context-length=128'])", GENERATES)
    real, solo = project.root / "real.jsonl", project.root / "solo.jsonl"
    project.run("run", "--runner=cpu", SHAPES=str(real))
    project.run("run", "--runner=cpu", "--solo", SHAPES=str(solo))

    assert solo.read_text() == real.read_text()
    target = json.loads(solo.read_text().splitlines()[0])
    assert len(target["model"]) > 20
    assert str(target["tokens"] + 1) in str(target["pool"])  # a slot is kept for padding
    measured, _ = project.results().values()
    assert measured["metrics"]["kv_tokens"] == target["tokens"]
    assert measured["metrics"]["decode_step_ms"] > 0


def test_collectives_answer_as_mirrors_and_an_unknown_one_is_an_error():
    install_cpu_engine(print)
    argv = [cpu_engine_python(), "-c", COLLECTIVES]
    answers, *lines = subprocess.check_output(argv, cwd=REPO, text=True).splitlines()
    assert answers == "[1, 2, 1, 2, 1, 2, 1, 2] ['a', 'a', 'a', 'a'] [0, 1]"
    assert [line.partition("cannot mirror ")[2] for line in lines if "cannot" in line] == [
        "the collective send",
        "a broadcast from another rank",
        "the collective alltoall",
        "NCCL's recv",
    ]
