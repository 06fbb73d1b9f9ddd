#!/bin/sh
# A GPU runner's job-started hook. It admits only our three workflows, from one repository's
# default branch. Install it outside any checkout, and set these in the runner's .env:
#   ACTIONS_RUNNER_HOOK_JOB_STARTED=/the/path/of/this/file.sh
#   MOE_HARNESS_REPOSITORY=OWNER/NAME
#   MOE_HARNESS_BRANCH=main  (the default)
# A workflow's own `env` does not reach a hook, so a job can change none of what is read here.

# After a failed hook, the runner still performs every step that has `if: always()`. So this also
# ends the nearest ancestor called Runner.Worker, which serves this one job.
# shellcheck disable=SC2317,SC2329  # the trap calls it
end_the_job() {
  pid=$$
  # The working directory stays tied to one process, even if another takes over its id.
  while [ "$pid" -gt 1 ] && cd "/proc/$pid" && read -r name <./comm; do
    if [ "$name" = Runner.Worker ]; then
      sleep 2 || true # for the reason to reach the job's log
      read -r name <./comm && kill -KILL "$pid"
      return
    fi
    parent=0
    while read -r key value; do
      if [ "$key" = PPid: ]; then parent=$value; fi
    done <status
    pid=$parent
  done
  echo "moe-harness found no Runner.Worker to end, so steps with if: always() may still run" >&2
}

refuse() {
  printf 'moe-harness refuses this job: %s\n' "$1" >&2 || true
  exit 1
}

# Whichever way the script ends, only `admit` spares the job.
trap 'end_the_job; exit 1' EXIT
admit() {
  trap - EXIT
  echo "moe-harness admits $GITHUB_WORKFLOW_REF"
  exit 0
}

repository=${MOE_HARNESS_REPOSITORY:-}
ref=refs/heads/${MOE_HARNESS_BRANCH:-main}
[ -n "$repository" ] || refuse "MOE_HARNESS_REPOSITORY is not set in the runner's .env"
[ "${GITHUB_REPOSITORY:-}" = "$repository" ] || refuse "it is not from $repository"
[ "${GITHUB_REF:-}" = "$ref" ] || refuse "it was not started on $ref"

# Other events, such as pull_request_target, have the default branch's ref too.
case ${GITHUB_EVENT_NAME:-} in
  schedule | workflow_dispatch) ;;
  *) refuse "only a schedule or a dispatch may start it" ;;
esac

# In a job of moe-suite.yml, GITHUB_WORKFLOW_REF names the workflow that called it.
for caller in moe-nightly.yml moe-pr-test.yml moe-rerun-test.yml; do
  if [ "${GITHUB_WORKFLOW_REF:-}" = "$repository/.github/workflows/$caller@$ref" ]; then admit; fi
done
refuse "its workflow is not moe-nightly.yml, moe-pr-test.yml or moe-rerun-test.yml of $ref"
