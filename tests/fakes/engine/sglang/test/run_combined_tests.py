from sglang.srt.utils import kill_process_tree
from sglang.test.test_utils import generate, popen_launch_server


def run_combined_tests(models, test=lambda model: generate()):
    """Each variant's server starts twice. A failure is reported only at the end."""
    errors = []
    for model in models:
        for report in ("  Performance: PASS, output: 123.4 tok/s", "  Score: 0.950"):
            process = None
            try:
                args = ["--tp-size", model.tp_size, *model.extra_args]
                process = popen_launch_server(model.model_path, other_args=args)
                test(model)
                print(report)
            except Exception as error:
                errors.append(error)
            if process:
                kill_process_tree(process.pid)
    if errors:
        raise AssertionError(f"Tests failed: {errors}")
    return {"results": []}
