"""Files in the form of SGLang's registered tests, which need no SGLang to run."""

import textwrap

HEAD = "register_cpu_ci = register_cuda_ci = lambda *args, **options: None\n"
MAIN = 'if __name__ == "__main__":\n'


def write_theirs(root, name, call='register_cpu_ci(5, "s")', main="print('ran')", body=""):
    path = root / "test/registered" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    block = MAIN + textwrap.indent(textwrap.dedent(main), "    ") if main else ""
    path.write_text(f"{HEAD}{call}\n{textwrap.dedent(body)}\n{block}\n")
    return f"test/registered/{name}"
