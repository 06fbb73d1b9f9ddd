"""As much of GitHub Actions as our workflows use, so that their own steps can run here."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import zipfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import reduce
from pathlib import Path

import yaml

import github_schema
from fake_repository import REPO, SHA, workflows
from github_server import TOKEN

_WORD = re.compile(r"'[^']*'|&&|\|\||[a-z]+(?:\.[\w-]+)+")
_FUNCTIONS = {"always": lambda: True, "fromJSON": json.loads, "contains": str.__contains__}


def workflows_in(root):
    files = (root / ".github/workflows").glob("moe-*.yml")
    return {file.name: yaml.load(file.read_text(), yaml.BaseLoader) for file in files}


def evaluate(expression, contexts):
    def as_python(match):
        if (word := match[0]).startswith("'") or word in ("&&", "||"):
            return {"&&": "and", "||": "or"}.get(word, word)
        return repr(reduce(lambda at, key: (at or {}).get(key, ""), word.split("."), contexts))

    def hash_files(name):
        return "a hash" if Path(contexts["github"]["workspace"], name).is_file() else ""

    return eval(f"({_WORD.sub(as_python, expression)})", _FUNCTIONS | {"hashFiles": hash_files})


def expand(table, contexts):
    def fill(text):
        return re.sub(r"\$\{\{(.*?)}}", lambda match: str(evaluate(match[1], contexts)), text)

    return {name: fill(text) for name, text in table.items()}


def is_due(node, contexts, all_is_well):
    condition = node.get("if", "True")
    return (all_is_well or "always()" in condition) and evaluate(condition, contexts)


class Run:
    """The newest run of `api`'s repository. Each job gets a fresh copy of `project`.

    If the project is a git repository, the copy is a clone, and the workflows are its own.
    """

    def __init__(self, api, project, event_name, event, matrix=None):
        self._repo, self._project, self._matrix = api.repository, project, matrix
        self._record, self._done = self._repo.runs[0], {}
        self._is_repository = (project.root / ".git").exists()
        self._workflows = workflows_in(project.root) if self._is_repository else workflows()
        self._folder = project.root.with_name(f"{project.root.name}-run-{self._record['id']}")
        self._folder.mkdir()
        self._github = {"event_name": event_name, "event": event, "ref": "refs/heads/main"}
        self._github |= {"sha": SHA, "run_id": self._record["id"], "token": TOKEN}
        self._env = project.env | {"GITHUB_API_URL": api.url, "GITHUB_SERVER_URL": api.url}
        self._env |= {"GITHUB_REPOSITORY": REPO, "no_proxy": "127.0.0.1"}
        self._env["GITHUB_EVENT_PATH"] = str(self._folder / "event.json")
        schema = event_name.replace("_", "-") + ("-created" if "comment" in event else "")
        if event_name != "schedule":
            facts = event | {"repository": {"full_name": REPO, "default_branch": "main"}}
            (self._folder / "event.json").write_bytes(github_schema.event(schema, facts))
        self.summaries, self.log = {}, []
        self._under_way, self._is_cancelled = {}, False

    def cancel(self):
        """As GitHub does it: a signal for each running step's own process, and for no other."""
        self._is_cancelled = True
        for process, step in self._under_way.copy().items():
            if "always()" not in step.get("if", ""):
                process.send_signal(signal.SIGINT)

    def perform(self):
        """Again, it is "Re-run failed jobs". Returns the conclusion of each job that ran."""
        self._ran, self._github["run_attempt"] = {}, self._record["run_attempt"]
        inputs = self._github["event"].get("inputs", {})
        self._repo.finish(self._record, self._workflow(self._record["path"], inputs, "")["result"])
        self._record["run_attempt"] += 1
        return self._ran

    def artifact(self, name):
        return zipfile.ZipFile(io.BytesIO(self._artifacts()[name]["zip"]))

    def _artifacts(self):
        return {a["name"]: a for a in self._repo.artifacts if a["run"] == self._record["id"]}

    def _workflow(self, file, inputs, prefix):
        workflow, ended = self._workflows[file], {}
        for id, job in workflow["jobs"].items():  # each is listed after those that it needs
            needs = job.get("needs", [])
            needs = {name: ended[name] for name in ([needs] if isinstance(needs, str) else needs)}
            contexts = {"github": self._github, "inputs": inputs, "needs": needs}
            is_well = all(need["result"] == "success" for need in needs.values())
            if not is_due(job, contexts, is_well and not self._is_cancelled):
                ended[id] = {"result": "skipped", "is_new": False}
                continue
            matrix = job.get("strategy", {}).get("matrix", {"include": [{}]})
            if isinstance(matrix, str):
                matrix = evaluate(matrix.strip("${}"), contexts)
            elif matrix["include"][0] and not self._is_repository:  # a team writes its own fleet
                keys = matrix["include"][0].keys()
                matrix = {"include": [row for row in self._matrix if row.keys() == keys]}
                if not matrix["include"]:  # as if the team had deleted the job
                    ended[id] = {"result": "success", "is_new": False}
                    continue
            with ThreadPoolExecutor() as machines:
                legs = [
                    machines.submit(self._job, workflow, job, contexts | {"matrix": row}, prefix)
                    for row in matrix["include"]
                ]
            ended[id] = _together([leg.result() for leg in legs])
        return _together(ended.values())

    def _job(self, workflow, job, contexts, prefix):
        name = prefix + expand({"name": job["name"]}, contexts)["name"]
        if "uses" in job:
            inputs = {"tests": ""} | expand(job["with"], contexts)
            return self._workflow(Path(job["uses"]).name, inputs, f"{name} / ")
        is_stale = any(need["is_new"] for need in contexts["needs"].values())
        if self._done.get(name, {}).get("result") == "success" and not is_stale:
            return self._done[name] | {"is_new": False}

        machine = self._folder / f"{self._github['run_attempt']} {name.replace('/', '-')}"
        (machine / "temp").mkdir(parents=True)
        contexts = contexts | {"runner": {"temp": str(machine / "temp")}, "steps": {}}
        contexts["github"] = self._github | {"workspace": str(machine / "work")}
        contexts["env"] = expand(workflow.get("env", {}) | job.get("env", {}), contexts)
        is_well = True
        for step in job["steps"]:
            is_cancelled = self._is_cancelled and "always()" not in job.get("if", "")
            status = "cancelled" if is_cancelled else "success" if is_well else "failure"
            contexts["job"] = {"status": status}
            if is_due(step, contexts, status == "success"):
                act = self._shell if "run" in step else self._action
                is_well &= act(step, contexts, machine) or "continue-on-error" in step
        summary = machine / "summary"
        self.summaries[name] = summary.read_text() if summary.exists() else ""
        result = self._ran[name] = "success" if is_well else "failure"
        outputs = expand(job.get("outputs", {}), contexts)
        self._done[name] = {"result": result, "outputs": outputs, "is_new": True}
        self._record["jobs"] = [
            {"name": each, "conclusion": end["result"]} for each, end in self._done.copy().items()
        ]
        return self._done[name]

    def _shell(self, step, contexts, machine):
        (outputs := machine / "outputs").write_text("")
        standard = ("event_name", "sha", "run_id", "run_attempt")
        env = self._env | {f"GITHUB_{name.upper()}": str(self._github[name]) for name in standard}
        env |= {"GITHUB_OUTPUT": str(outputs), "GITHUB_STEP_SUMMARY": str(machine / "summary")}
        (exports := machine / "exports").touch()
        env |= {"RUNNER_TEMP": str(machine / "temp"), "GITHUB_ENV": str(exports)} | _pairs(exports)
        env |= contexts["env"] | expand(step.get("env", {}), contexts)
        (script := machine / "step.sh").write_text(step["run"])  # `bash -c` may exec unasked
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(
            ["bash", "-e", script], cwd=machine / "work", env=env, **output
        ) as sh:
            self._under_way[sh] = step
            self.log.append(f"{machine.name}: {step['run']}\n{sh.stdout.read()}")
        del self._under_way[sh]
        contexts["steps"][step.get("id")] = {"outputs": _pairs(outputs)}
        return sh.returncode == 0

    def _action(self, step, contexts, machine):
        action, given = step["uses"].partition("@")[0], expand(step["with"], contexts)
        if action == "actions/checkout" and self._is_repository:
            subprocess.run(["git", "clone", "-q", self._project.root, machine / "work"], check=True)
        elif action == "actions/checkout":
            shutil.copytree(self._project.root, machine / "work")
        elif action == "actions/upload-artifact":
            self._upload(given["name"], given["path"].split(), machine / "work")
        elif action == "actions/download-artifact":
            return self._download(given, machine / "work" / given["path"])
        else:
            assert action.startswith("actions/cache/")  # which may always miss
        return True

    def _upload(self, name, patterns, work):
        """Names are from the first wildcard on, and hidden files are left out."""
        starts = (work / pattern.partition("*")[0] for pattern in patterns)
        root = os.path.commonpath([start if start.is_dir() else start.parent for start in starts])
        found = [p for x in patterns for top in work.glob(x) for p in (top, *top.rglob("*"))]
        names = {path: os.path.relpath(path, root) for path in found if path.is_file()}
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for path in (path for path in names if "/." not in f"/{names[path]}"):
                archive.write(path, names[path])
        if names:
            if artifact := self._artifacts().get(name):
                artifact["zip"] = content.getvalue()
            else:
                self._repo.add_artifact(self._record, name, content.getvalue())

    def _download(self, given, target):
        pattern = given.get("name") or given["pattern"]
        choices = re.match(r"\{(.*)}(.*)", pattern)
        patterns = [x + choices[2] for x in choices[1].split(",")] if choices else [pattern]
        names = [name for name in self._artifacts() if any(fnmatch(name, p) for p in patterns)]
        for name in names:
            is_apart = len(names) > 1 and "merge-multiple" not in given
            self.artifact(name).extractall(target / name if is_apart else target)
        return bool(names) or "pattern" in given


def _pairs(file):
    return dict(line.split("=", 1) for line in file.read_text().splitlines())


def _together(ends):
    ends = list(ends)
    result = "failure" if any(end["result"] == "failure" for end in ends) else "success"
    return ends[0] | {"result": result, "is_new": any(end["is_new"] for end in ends)}
