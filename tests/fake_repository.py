"""One repository with one pull request. A method is named after the operation that it serves."""

import base64
import json
import re
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import yaml

REPO, FORK, BOT = "acme/models", "author/models", "github-actions[bot]"
PULL, SHA, LATER_SHA = 7, "a" * 40, "b" * 40
GLM = "registered/8-gpu-models/test_glm.py"
FILES = [GLM, "registered/8-gpu-models/test_kimi.py", "registered/gb300/test_kimi.py", "setup.py"]
MISSING = 404, {"message": "Not Found"}


@cache
def workflows():
    files = (Path(__file__).parent.parent / ".github/workflows").glob("*.yml")
    return {file.name: yaml.load(file.read_text(), yaml.BaseLoader) for file in files}


def rights(tag=True, rerun=True, cooldown=60):
    keys = "can_tag_run_ci_label", "can_rerun_failed_ci", "cooldown_interval_minutes", "reason"
    return dict(zip(keys, (tag, rerun, cooldown, "custom override"), strict=True))


def only(record, *hidden):
    return {key: value for key, value in record.items() if key not in hidden}


def shown(run):
    return only(run, "jobs") | {"path": f".github/workflows/{run['path']}"}


class FakeRepository:
    def __init__(self):
        self.time = datetime(2026, 6, 1, 12, tzinfo=UTC)
        self.permissions = json.dumps({"Tagger": rights(), "trusted": rights(cooldown=0)})
        self.access = {"maintainer": "write", "tagger": "read"}
        self.state, self.is_draft, self.head_repo, self.files = "open", False, FORK, FILES
        self.labels, self.pushes, self.statuses, self.reactions = [], [], [], []
        self.comments, self.issues, self.runs, self.artifacts = [], [], [], []
        self.dispatches, self.restarts, self.deleted_comments = [], [], []
        self.other_workflows = []
        self.push(SHA)

    @property
    def now(self):
        return f"{self.time:%Y-%m-%dT%H:%M:%SZ}"

    def wait(self, **how_long):
        self.time += timedelta(**how_long)

    def push(self, sha):
        self.head = sha
        self.pushes.insert(0, {"after": sha, "timestamp": self.now})

    def add_comment(self, login, body, number=PULL):
        comment = {"id": len(self.comments) + 1, "user": {"login": login}, "created_at": self.now}
        self.comments.append(comment | {"body": body, "number": number})
        return comment | {"body": body}

    def add_run(self, file, conclusion=None, event="pull_request", **more):
        run = {"id": len(self.runs) + 1, "path": file, "workflow_id": sum(file.encode())}
        run["run_number"] = 1 + sum(each["path"] == file for each in self.runs)
        run |= {"event": event, "head_sha": self.head, "head_branch": "main", "run_attempt": 1}
        run |= {"created_at": self.now, "run_started_at": self.now, "jobs": [], **more}
        self.runs.insert(0, run)
        return self.finish(run, conclusion)

    def finish(self, run, conclusion):
        run |= {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
        return run

    def add_artifact(self, run, name, content, expired=False):
        artifact = {"id": len(self.artifacts), "run": run["id"], "name": name, "zip": content}
        self.artifacts.append(artifact | {"expired": expired, "created_at": self.now})

    def repos_get(self, **_):
        return 200, {"full_name": REPO, "default_branch": "main"}

    def repos_get_content(self, owner, repo, path, ref):
        assert (f"{owner}/{repo}", path) == (REPO, ".github/CI_PERMISSIONS.json")
        assert ref == "refs/heads/main"
        if self.permissions is None:
            return MISSING
        size = len(data := self.permissions.encode())
        content = base64.encodebytes(data).decode() if size <= 1 << 20 else ""
        return 200, {"type": "file", "encoding": "base64", "content": content, "size": size}

    def repos_get_collaborator_permission_level(self, username, **_):
        return (200, {"permission": self.access[username]}) if username in self.access else MISSING

    def repos_list_activities(self, owner, repo, ref, **_):
        assert (f"{owner}/{repo}", ref) == (self.head_repo, "refs/heads/feature")
        return 200, self.pushes

    def repos_list_commit_statuses_for_ref(self, ref, **_):
        return 200, [only(status, "sha") for status in self.statuses if status["sha"] == ref]

    def repos_create_commit_status(self, owner, repo, creator=BOT, **status):
        assert len(status.get("description", "")) <= 140
        self.statuses.insert(0, status | {"creator": {"login": creator}})
        return 201, only(self.statuses[0], "sha")

    def pulls_get(self, **_):
        repo = {"full_name": self.head_repo, "pushed_at": self.pushes[0]["timestamp"]}
        pull = {"number": PULL, "state": self.state, "draft": self.is_draft}
        pull |= {"user": {"login": "author"}, "labels": [{"name": name} for name in self.labels]}
        return 200, pull | {"head": {"ref": "feature", "sha": self.head, "repo": repo}}

    def git_get_tree(self, tree_sha, recursive, **_):
        assert tree_sha == self.head
        return 200, {"tree": [{"path": path, "type": "blob"} for path in self.files]}

    def issues_add_labels(self, labels, **_):
        self.labels += [label for label in labels if label not in self.labels]
        return 200, [{"name": name} for name in self.labels]

    def reactions_list_for_issue_comment(self, comment_id, content, **_):
        if int(comment_id) in self.deleted_comments:
            return MISSING
        found = [who for *what, who in self.reactions if what == [int(comment_id), content]]
        return 200, [{"user": {"login": login}, "content": content} for login in found]

    def reactions_create_for_issue_comment(self, comment_id, content, **_):
        if int(comment_id) in self.deleted_comments:
            return MISSING
        if (reaction := (int(comment_id), content, BOT)) in self.reactions:
            return 200, {"content": content}
        self.reactions.append(reaction)
        return 201, {"content": content}

    def issues_list_comments(self, issue_number, **_):
        return 200, [only(c, "number") for c in self.comments if c["number"] == int(issue_number)]

    def issues_create_comment(self, issue_number, body, **_):
        assert len(body) <= 65536
        return 201, self.add_comment(BOT, body, int(issue_number))

    def issues_update_comment(self, comment_id, body, **_):
        assert len(body) <= 65536
        (comment := self.comments[int(comment_id) - 1])["body"] = body
        return 200, only(comment, "number")

    def issues_list_for_repo(self, labels, state="open", **_):
        found = [issue for issue in self.issues if labels in issue["labels"]]
        return 200, [issue for issue in found if state in ("all", issue["state"])]

    def issues_create(self, owner, repo, login=BOT, **issue):
        issue |= {"number": 100 + len(self.issues), "state": "open", "user": {"login": login}}
        self.issues.append(issue)
        return 201, issue

    def issues_update(self, owner, repo, issue_number, **changes):
        (issue := self.issues[int(issue_number) - 100]).update(changes)
        return 200, issue

    def actions_create_workflow_dispatch(self, workflow_id, ref, inputs, **_):
        """Held to the real file's inputs, and titled as that file says."""
        workflow = workflows()[workflow_id]
        declared = workflow["on"]["workflow_dispatch"]["inputs"]
        assert {name for name in declared if "required" in declared[name]} <= set(inputs)
        assert set(inputs) <= set(declared)
        title = re.sub(r"\$\{\{ inputs.(\w+) }}", lambda m: inputs[m[1]], workflow["run-name"])
        self.add_run(workflow_id, None, "workflow_dispatch", display_title=title, head_sha="c" * 40)
        self.dispatches.append((workflow_id, ref, inputs))
        return 204, None

    def actions_list_workflow_runs(self, owner, repo, workflow_id, per_page, page=1, **filters):
        """As at GitHub's worst: a filter's index lags, and a removed file's name is unknown."""
        if workflow_id not in workflows() and workflow_id not in self.other_workflows:
            return MISSING
        runs = [shown(run) for run in self.runs if run["path"] == workflow_id]
        return 200, {"workflow_runs": runs[1:] if filters else runs}

    def actions_list_workflow_runs_for_repo(self, head_sha, event, **_):
        runs = [run for run in self.runs if (run["head_sha"], run["event"]) == (head_sha, event)]
        return 200, {"workflow_runs": [shown(run) for run in runs]}

    def actions_get_workflow_run(self, run_id, **_):
        return 200, shown(self.runs[-int(run_id)])

    def actions_list_jobs_for_workflow_run(self, run_id, **_):
        return 200, {"jobs": self.runs[-int(run_id)]["jobs"]}

    def actions_re_run_workflow(self, run_id, which="all", **_):
        run = self.finish(self.runs[-int(run_id)], None)
        run |= {"run_attempt": run["run_attempt"] + 1, "run_started_at": self.now}
        self.restarts.append((run["id"], which))
        return 201, {}

    def actions_re_run_workflow_failed_jobs(self, run_id, **_):
        return self.actions_re_run_workflow(run_id, "failed")

    def actions_list_artifacts_for_repo(self, name, **_):
        def described(artifact):
            origin = {key: self.runs[-artifact["run"]][key] for key in ("id", "head_branch")}
            return only(artifact, "run", "zip") | {"workflow_run": origin}

        return 200, {"artifacts": [described(a) for a in self.artifacts if a["name"] == name]}

    def actions_download_artifact(self, artifact_id, **_):
        return 302, artifact_id
