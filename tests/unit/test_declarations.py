import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import MTP, Model, Variant
from harness.core.architecture import Architecture, shipped_config_file
from harness.core.errors import InputError
from harness.core.flags import parse_flags, render_flags
from harness.core.registration import Launch, Registration


def registration(**changes):
    fields = {"model": Model("a/b"), "variants": [Variant()], "runners": ["cpu"], "suite": "s"}
    return Registration(**fields | changes)


@pytest.mark.parametrize(
    ("variant", "name"),
    [
        (Variant(), "TP1"),
        (Variant(tp=8, dp=8, mtp=MTP(steps=3)), "TP8+DP8+MTP"),
        (Variant(tp=8, dp=2, ep=8), "TP8+DP2+EP8"),
        (Variant(tp=2, replicas=4), "TP2+R4"),
        (Variant(tp=8, name="fp8-kv"), "fp8-kv"),
    ],
)
def test_variant_names(variant, name):
    assert variant.name == name


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Variant(tp=0), "tp must be a whole number"),
        (lambda: Variant(tp=True), "tp must be a whole number"),
        (lambda: Variant(tp=8, dp=3), "dp=3 must divide tp=8"),
        (lambda: Variant(tp=2, ep=4), "ep=4 must divide tp=2"),
        (lambda: Variant(tp=2, dp=2, replicas=2), "cannot combine"),
        (lambda: Variant(mtp=True), "mtp takes MTP"),
        (lambda: Variant(name="../up"), "variant name"),
        (lambda: Variant(args="--a"), "list of strings"),
        (lambda: Variant(args=["64"]), "not a flag"),
        (lambda: Variant(env={"A": 1}), "value of A must be a string"),
        (lambda: Variant(env={"A;rm": "1"}), "not a variable name"),
        (lambda: Variant(mem_fraction={"cpu": 85}), "between 0 and 1"),
        (lambda: MTP(steps=0), "steps must be"),
        (lambda: Model(""), "hub id or a folder"),
        (lambda: registration(model="a/b"), "takes Model"),
        (lambda: registration(variants=[]), "variants must be a list"),
        (lambda: registration(variants=[Variant(), Variant(args=["--a"])]), "two variants"),
        (lambda: registration(variants=[Variant(runners=["x"])]), "which the file does not"),
        (lambda: registration(runners="cpu"), "runners must be a list"),
        (lambda: registration(est_time=float("nan")), "positive number"),
        (lambda: registration(disabled=True), "reason as text"),
    ],
)
def test_a_bad_declaration_names_its_cause(declare, cause):
    with pytest.raises(InputError, match=cause):
        declare()


def test_values_are_picked_per_runner_and_the_variant_wins():
    model = Model("a/b", args=["--a=1", "--b=1"], env={"x": {"K": "x"}, "default": {"K": "any"}})
    variant = Variant(args={"x": ["--b", "2"]}, env={"V": "1"}, mem_fraction={"y": 0.8})
    launch = Launch("f.py", registration(model=model, mem_fraction=0.9, est_time={"x": 5}), variant)

    assert launch.flags("x") == {"--a": ("1",), "--b": ("2",)}
    assert launch.flags("y") == {"--a": ("1",), "--b": ("1",)}
    assert (launch.env("x"), launch.env("y")) == ({"K": "x", "V": "1"}, {"K": "any", "V": "1"})
    assert (launch.est_time("x"), launch.est_time("y")) == (5, 600)
    assert launch.runners_named() == {"cpu", "x", "y"}


def test_flags_are_read_however_they_are_typed():
    args = ["--a=1 2", "--b", "3", "4", "--c 5 6", '--d {"k": 1}', "--e", "--f", "-1"]
    assert parse_flags(args) == {
        "--a": ("1 2",),
        "--b": ("3", "4"),
        "--c": ("5", "6"),
        "--d": ('{"k": 1}',),
        "--e": (),
        "--f": ("-1",),
    }


@given(st.dictionaries(st.from_regex(r"--[a-z-]+", fullmatch=True), st.tuples(st.text())))
def test_any_value_survives_rendering(flags):
    assert parse_flags(render_flags(flags)) == flags


@pytest.mark.parametrize(
    ("model", "variant", "objection"),
    [
        ("deepseek-ai/DeepSeek-V3", Variant(tp=8, dp=8, mtp=MTP()), None),
        ("deepseek-ai/DeepSeek-V3", Variant(tp=6), "128 attention heads are not divisible by tp=6"),
        ("deepseek-ai/DeepSeek-V3", Variant(tp=6, dp=3), None),
        ("deepseek-ai/DeepSeek-V3", Variant(tp=6, dp=6, ep=6), "256 experts are not divisible"),
        ("MiniMaxAI/MiniMax-M2.5", Variant(tp=16), None),
        ("MiniMaxAI/MiniMax-M2.5", Variant(tp=6), "8 KV heads"),
    ],
)
def test_the_config_rules_variants_out(model, variant, objection):
    found = Architecture.read(shipped_config_file(model)).objection_to(variant)
    assert found.startswith(objection) if objection else found is None


def test_mtp_needs_a_layer_or_a_draft_model(tmp_path):
    architecture, variant = Architecture({}, tmp_path), Variant(mtp=MTP())
    assert architecture.objection_to(variant) == "the model has no MTP layer"
    assert architecture.objection_to(variant, has_draft_model=True) is None
