"""Run only some of a file's tests, and only one of a test's variants."""

import sys
import unittest
from collections.abc import Callable, Iterator, Mapping
from typing import Any

RunModels = Callable[[list[Any]], object]


def cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
        return
    for inner in suite:
        yield from cases_in(inner)


def name_of(case: unittest.TestCase) -> str:
    return f"{type(case).__name__}.{case._testMethodName}"


def variant_key(settings: Any) -> str:
    """Of a ModelLaunchSettings."""
    return str(getattr(settings, "variant", None) or settings.model_path)


def replace_everywhere(name: str, wrap: Callable[[Any], Any]) -> None:
    """Wrap one of SGLang's functions, also in the modules that have imported it by name."""
    wrapped: dict[Any, Any] = {}
    for module in list(sys.modules.values()):
        namespace = getattr(module, "__dict__", {})
        function = namespace.get(name)
        if str(getattr(function, "__module__", "")).startswith("sglang."):
            if function not in wrapped:
                wrapped[function] = wrap(function)
            namespace[name] = wrapped[function]


def wrap_combined_tests(choose: Callable[[RunModels, list[Any]], object]) -> None:
    """`choose` gets the variants of each call, and a function that tests some of them."""

    def wrap(real: Callable[..., object]) -> Callable[..., object]:
        def run_combined_tests(models: list[Any], *args: object, **options: object) -> object:
            return choose(lambda some: real(some, *args, **options), list(models))

        return run_combined_tests

    replace_everywhere("run_combined_tests", wrap)


def select_tests(choice: Mapping[str, Any]) -> None:
    """`choice` has the fields of TestChoice."""
    run_tests, run_case = unittest.TestProgram.runTests, unittest.TestCase.run
    running = [""]

    def is_chosen(case: unittest.TestCase) -> bool:
        names = {name_of(case), type(case).__name__}
        if choice["other_tests"] is None:
            return not names.isdisjoint(choice["tests"])
        return names.isdisjoint(choice["other_tests"])

    def is_chosen_variant(settings: Any) -> bool:
        if running[0] not in choice["tests"]:
            return True
        if choice["other_variants"] is None:
            return bool(variant_key(settings) == choice["variant"])
        return variant_key(settings) not in choice["other_variants"]

    def run_chosen_variants(run: RunModels, models: list[Any]) -> object:
        if chosen := list(filter(is_chosen_variant, models)):
            return run(chosen)
        return {"all_passed": True, "results": []}

    def run_chosen_tests(program: Any) -> None:
        program.test = unittest.TestSuite(c for c in cases_in(program.test) if is_chosen(c))
        if choice["variant"]:
            wrap_combined_tests(run_chosen_variants)
        run_tests(program)

    def run_named_case(case: unittest.TestCase, *args: Any, **options: Any) -> Any:
        running[0] = name_of(case)
        return run_case(case, *args, **options)

    unittest.TestProgram.runTests = run_chosen_tests  # type: ignore[method-assign, assignment]
    unittest.TestCase.run = run_named_case  # type: ignore[method-assign, assignment]
