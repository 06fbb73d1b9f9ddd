# A pull request's GPU tests. The bot starts this file from the default branch, for one approved
# commit, so the pull request can change neither the gate nor the jobs' permissions.
name: MoE PR test
# The bot finds its runs by this title.
run-name: "${{ inputs.tier }} tests of #${{ inputs.pull }} at ${{ inputs.sha }} by ${{ inputs.author }}"

on:
  workflow_dispatch:
    inputs:
      tier:
        description: base for the label run-ci, extra for run-ci-extra
        type: choice
        options: [base, extra]
        required: true
      pull:
        description: The pull request's number
        required: true
      sha:
        description: Its head commit, in full
        required: true
      author:
        description: Whose cooldown the run counts towards
        required: true

permissions: {}
cache-mode: read # these runs share the default branch's caches

concurrency:
  group: moe-pr-test-${{ inputs.pull }}-${{ inputs.tier }}
  cancel-in-progress: true

jobs:
  gate:
    name: gate
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency:
      group: moe-results-comment-${{ inputs.pull }}
      queue: max
    permissions:
      actions: read # the last nightly's history
      contents: read
      pull-requests: write # the results comment
      statuses: write # the tier's status
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - run: .venv/bin/moe-harness bot history --out main.db
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: history-so-far
          path: main.db
          if-no-files-found: ignore
          overwrite: true
          retention-days: 14
      - run: .venv/bin/moe-harness bot gate
        env:
          GITHUB_TOKEN: ${{ github.token }}

  base:
    name: ${{ matrix.runner }}
    needs: gate
    if: inputs.tier == 'base'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: 8-gpu-h200, suite: nightly-8-gpu-common }
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ inputs.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}

  solo:
    name: ${{ matrix.runner }} solo
    needs: gate
    if: inputs.tier == 'base'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: 8-gpu-h200, suite: nightly-8-gpu-common, solo-on: 1-gpu-h200 }
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ inputs.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}
      solo-on: ${{ matrix.solo-on }}

  extra:
    name: ${{ matrix.runner }}
    needs: gate
    if: inputs.tier == 'extra'
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: 8-gpu-b200, suite: nightly-8-gpu-common }
          - { runner: 4-gpu-gb300, suite: nightly-4-gpu-gb300 }
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ inputs.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}

  results:
    name: results
    needs: [gate, base, solo, extra]
    if: always() && needs.gate.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    concurrency:
      group: moe-results-comment-${{ inputs.pull }}
      queue: max
    permissions:
      actions: read # which jobs failed
      contents: read
      pull-requests: write # the results comment
      statuses: write # the tier's status
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results.*
          path: ${{ runner.temp }}/untrusted
      - run: .venv/bin/moe-harness bot results "$RUNNER_TEMP/untrusted"
        env:
          GITHUB_TOKEN: ${{ github.token }}
