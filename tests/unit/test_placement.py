import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Disaggregated, Variant
from harness.core.disaggregated import roles_of
from harness.core.errors import InputError
from harness.core.runner import Runner
from harness.serving.placement import place_on_cluster


def place(prefill, decode, nodes, gpus=4):
    variant = Disaggregated(
        prefill=[Variant(tp=tp) for tp in prefill], decode=[Variant(tp=tp) for tp in decode]
    )
    runner = Runner(name="rack", gpus=gpus, nodes=nodes, gpu_name="GPU")
    return roles_of(variant), place_on_cluster(roles_of(variant), runner)


@pytest.mark.parametrize(
    ("prefill", "decode", "nodes", "expected"),
    [
        ([4], [4], 2, [[0], [1]]),
        ([2], [2], 2, [[0], [1]]),
        ([2, 2], [8], 4, [[0], [0], [1, 2]]),
        ([2], [4, 2], 2, [[1], [0], [1]]),  # too few nodes to keep the roles apart
    ],
)
def test_roles_get_separate_nodes_where_there_are_enough(prefill, decode, nodes, expected):
    roles, placement = place(prefill, decode, nodes)
    assert [[each.node for each in placement[role.name]] for role in roles] == expected


SIZES = st.lists(st.sampled_from([1, 2, 4, 8]), min_size=1, max_size=4)


@given(SIZES, SIZES, st.integers(2, 6))
def test_what_fits_is_placed_and_no_gpu_is_given_twice(prefill, decode, nodes):
    if sum(prefill + decode) > 4 * nodes:
        with pytest.raises(InputError, match="GPUs, and rack has"):
            place(prefill, decode, nodes)
        return
    _, placement = place(prefill, decode, nodes)
    places = [each for of_role in placement.values() for each in of_role]
    gpus = [(each.node, gpu) for each in places for gpu in range(each.first_gpu, each.end)]
    assert len(set(gpus)) == len(gpus) == sum(prefill + decode)
    assert all(node < nodes and gpu < 4 for node, gpu in gpus)
