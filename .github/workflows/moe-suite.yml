# One suite on one kind of machine: plan, shards, merge. Only this file may use the GPUs.
# Every job here runs the code under test, so none can write to the repository.
name: MoE suite

on:
  workflow_call:
    inputs:
      sha:
        description: The commit to test
        type: string
        required: true
      runner:
        description: A runner profile, which is also the machines' label
        type: string
        required: true
      suite:
        type: string
        required: true
      solo-on:
        description: The label of one-GPU machines, which then stand for the runner in solo mode
        type: string
        default: ""
      tests:
        description: Launch ids, separated by spaces. By default, the whole suite.
        type: string
        default: ""
    secrets:
      HF_TOKEN:
        required: false

permissions: {}

env:
  RUNNER: ${{ inputs.runner }}
  SUITE: ${{ inputs.suite }}
  TARGET: ${{ inputs.solo-on && 'solo.' || '' }}${{ inputs.runner }}.${{ inputs.suite }}

jobs:
  plan:
    name: plan
    # A pull request's own workflow could call this file, and so pass the runner group's check.
    if: >-
      github.ref == 'refs/heads/main' &&
      (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch')
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.partition.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.sha }}
          persist-credentials: false
      - run: scripts/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: history-so-far # unlike a name, a pattern may match nothing
          merge-multiple: true
          path: plan
      - id: partition
        run: |
          read -ra tests <<<"$TESTS"
          matrix=$(.venv/bin/moe-harness partition "${tests[@]}" --suite "$SUITE" --runner "$RUNNER" \
            --budget-minutes 200 --history plan/main.db --out plan/plan.json --matrix ${SOLO:+--solo})
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
        env:
          SOLO: ${{ inputs.solo-on }}
          TESTS: ${{ inputs.tests }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: plan.${{ env.TARGET }}
          path: plan
          overwrite: true
          retention-days: 14

  shard:
    name: shard ${{ matrix.shard }}
    needs: plan
    # From the caller, and not from the matrix, which the code under test has printed.
    runs-on: ${{ inputs.runner == 'cpu' && 'ubuntu-latest' || inputs.solo-on || inputs.runner }}
    timeout-minutes: 360
    strategy:
      fail-fast: false
      max-parallel: 2
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    permissions:
      contents: read
    env:
      SHARD: ${{ matrix.shard }}
      JIT_KEY: jit.${{ inputs.solo-on || inputs.runner }}.${{ inputs.suite }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.sha }}
          persist-credentials: false
      - run: scripts/setup
      - name: In SGLang's repository, install this commit as the engine
        if: hashFiles('python/sglang/__init__.py') != ''
        timeout-minutes: 30
        # SGLang's script changes the system and kills GPU processes, which a login node must be spared.
        run: |
          if [[ -z $MOE_HARNESS_INSTALL_ENGINE ]] && ! nvidia-smi -L; then
            echo "This machine has no GPU, so set MOE_HARNESS_INSTALL_ENGINE to a script that installs SGLang for it." >&2
            exit 2
          fi
          exec bash "${MOE_HARNESS_INSTALL_ENGINE:-scripts/ci/cuda/ci_install_dependency.sh}"
      - name: Check that no other SGLang is imported
        id: engine
        if: hashFiles('python/sglang/__init__.py') != ''
        run: |
          release=$(.venv/bin/moe-harness bot engine --runner "$RUNNER")
          echo "release=$release" >>"$GITHUB_OUTPUT"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan.${{ env.TARGET }}
          path: plan
      - name: Fetch this shard's earlier tries
        if: github.run_attempt > 1
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard.${{ env.TARGET }}.${{ matrix.shard }}.*
          path: earlier
          merge-multiple: true
      - name: Restore the compiled kernels
        uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .jit
          key: ${{ env.JIT_KEY }}.${{ matrix.shard }}.${{ github.run_id }}
          restore-keys: |
            ${{ env.JIT_KEY }}.${{ matrix.shard }}.
            jit.${{ inputs.solo-on || inputs.runner }}.
      - name: Run the shard, or what failed in its last try
        # `timeout` ends it well before the job's limit, while it can still report.
        # A cancel signals only the step's own process, hence `exec`. Without `--foreground`,
        # `timeout` would pass each signal on twice, and the second would cut the teardown short.
        run: |
          tests=(--plan plan/plan.json --auto-partition-id "$SHARD")
          last=$(find earlier -name results.json 2>/dev/null | sort -V | tail -n 1)
          if [[ $last ]]; then tests=(--failed "$last"); fi
          exec timeout --foreground -k 5m 300m .venv/bin/moe-harness run "${tests[@]}" \
            --runner "$RUNNER" --history plan/main.db --continue-on-error --timeout-from-est-time \
            --out "out/$TARGET/shard-$SHARD/try-$GITHUB_RUN_ATTEMPT" ${RELEASE:+--engine-version "$RELEASE"}
        env:
          RELEASE: ${{ steps.engine.outputs.release }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SGLANG_CACHE_DIR: ${{ github.workspace }}/.jit
          SGLANG_JIT_CACHE_DIR: ${{ github.workspace }}/.jit/sglang
          # For releases that do not put these under SGLANG_CACHE_DIR.
          FLASHINFER_WORKSPACE_BASE: ${{ github.workspace }}/.jit
          SGLANG_DG_CACHE_DIR: ${{ github.workspace }}/.jit/deep_gemm
          TRITON_CACHE_DIR: ${{ github.workspace }}/.jit/triton
          # The driver's own cache must not travel between machines.
          CUDA_CACHE_PATH: ${{ runner.temp }}/cuda
      - if: always()
        run: .venv/bin/moe-harness prune out --max-gib "$MAX_GIB"
        env:
          # A cancelled job has five minutes left for its upload.
          MAX_GIB: ${{ job.status == 'cancelled' && '0.25' || '2' }}
        continue-on-error: true
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: shard.${{ env.TARGET }}.${{ matrix.shard }}.${{ github.run_attempt }}
          path: out
          retention-days: 14
      - name: Save the compiled kernels
        # What stops a pull request from saving is its caller's `cache-mode`, not this condition.
        if: always() && inputs.sha == github.sha
        uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: .jit
          key: ${{ env.JIT_KEY }}.${{ matrix.shard }}.${{ github.run_id }}

  merge:
    name: merge
    needs: [plan, shard]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.sha }}
          persist-credentials: false
      - run: scripts/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan.${{ env.TARGET }}
          path: plan
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: shard.${{ env.TARGET }}.*
          path: out
          merge-multiple: true
      - run: .venv/bin/moe-harness merge --plan plan/plan.json out/*/shard-*/try-* --out "out/$TARGET/merged"
      - if: always()
        run: .venv/bin/moe-harness report "out/$TARGET/merged" --markdown "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: results.${{ env.TARGET }}
          path: out/*/merged # the artifact keeps the folders from the star on
          overwrite: true
          retention-days: 14
