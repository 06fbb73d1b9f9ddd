# /rerun-test and /rerun-group. The bot starts this file from the default branch, for one commit.
name: MoE rerun test
# The bot finds its runs by this title.
run-name: "rerun for #${{ inputs.pull }} at ${{ inputs.sha }}, comment ${{ inputs.comment }}"

on:
  workflow_dispatch:
    inputs:
      pull:
        description: The pull request's number
        required: true
      sha:
        description: Its head commit, in full
        required: true
      comment:
        description: The id of the comment that asked
        required: true
      # No step expands these three. The bot reads them from the event's file.
      tests:
        description: Files, launch ids or pytest ids, separated by spaces
        required: true
      variant:
        description: Only this variant
      runner:
        description: Only this runner

permissions: {}
cache-mode: read # these runs share the default branch's caches

concurrency:
  group: moe-rerun-test-${{ inputs.comment }}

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

  # Listing runs the pull request's tests, so it is kept apart from the job that can comment.
  list:
    name: list
    needs: gate
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ inputs.sha }}
          persist-credentials: false
      - run: scripts/setup
      - run: .venv/bin/moe-harness list --launches --json >listing.json
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: listing
          path: listing.json
          overwrite: true
          retention-days: 14

  choose:
    name: choose
    needs: list
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      issues: write # a reaction
      pull-requests: write # the reply to a typo
    outputs:
      matrix: ${{ steps.choose.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: listing
          path: ${{ runner.temp }}/untrusted
      - id: choose
        run: |
          matrix=$(.venv/bin/moe-harness bot choose "$RUNNER_TEMP/untrusted/listing.json")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"
        env:
          GITHUB_TOKEN: ${{ github.token }}

  suites:
    name: ${{ matrix.runner }}
    needs: choose
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.choose.outputs.matrix) }}
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ inputs.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}
      tests: ${{ matrix.tests }}

  results:
    name: results
    needs: [gate, suites]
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
