name: MoE nightly

on:
  schedule:
    - cron: "17 0 * * *"
  workflow_dispatch:
    inputs:
      reset:
        description: A test, launch or file whose alerts and speed baselines start afresh
        required: false
      new-history:
        description: If the history is lost, start a new one without its baselines
        type: boolean
        default: false

permissions: {}

# Each night adds to the history of the night before. Without the queue, a new run would
# displace one that waits, and with it a reset.
concurrency:
  group: moe-nightly
  queue: max

jobs:
  history:
    name: history
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read # the last nightly's artifact
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - run: .venv/bin/moe-harness bot history --out main.db ${OR_NEW:+--or-new}
        env:
          OR_NEW: ${{ inputs.new-history && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
      - if: inputs.reset
        run: .venv/bin/moe-harness history reset --db main.db "$RESET"
        env:
          RESET: ${{ inputs.reset }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: history-so-far
          path: main.db
          if-no-files-found: ignore
          overwrite: true
          retention-days: 14

  suites:
    name: ${{ matrix.runner }} ${{ matrix.suite }}
    needs: history
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: 8-gpu-h200, suite: nightly-kernels }
          - { runner: 8-gpu-b200, suite: nightly-kernels }
          - { runner: 4-gpu-gb300, suite: nightly-kernels }
          - { runner: 8-gpu-h200, suite: nightly-8-gpu-common }
          - { runner: 8-gpu-b200, suite: nightly-8-gpu-common }
          - { runner: 4-gpu-gb300, suite: nightly-4-gpu-gb300 }
          - { runner: 8-gpu-gb300, suite: nightly-8-gpu-gb300 } # on a Slurm login node
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ github.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}

  # The baseline for the solo job of pull requests.
  solo:
    name: ${{ matrix.runner }} ${{ matrix.suite }} solo
    needs: history
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: 8-gpu-h200, suite: nightly-8-gpu-common, solo-on: 1-gpu-h200 }
    permissions:
      contents: read
    uses: ./.github/workflows/moe-suite.yml
    with:
      sha: ${{ github.sha }}
      runner: ${{ matrix.runner }}
      suite: ${{ matrix.suite }}
      solo-on: ${{ matrix.solo-on }}
    secrets:
      HF_TOKEN: ${{ secrets.HF_TOKEN }}

  record:
    name: record
    needs: [history, suites, solo]
    if: always() && needs.history.result == 'success'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # the last nightly's artifact
      contents: read
      issues: write # one for each alert
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - run: .venv/bin/moe-harness bot history --out main.db ${OR_NEW:+--or-new}
        env:
          OR_NEW: ${{ inputs.new-history && 'yes' || '' }}
          GITHUB_TOKEN: ${{ github.token }}
      - if: inputs.reset
        run: .venv/bin/moe-harness history reset --db main.db "$RESET"
        env:
          RESET: ${{ inputs.reset }}
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: "{results,shard}.*" # the history copies from a failure's evidence
          path: out
          merge-multiple: true
      - run: .venv/bin/moe-harness history add --db main.db --commit "$GITHUB_SHA" out/*/merged
      - run: .venv/bin/moe-harness report --db main.db --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: history
          path: |
            main.db
            report.html
          overwrite: true
          retention-days: 90
      - run: .venv/bin/moe-harness bot alerts --db main.db
        env:
          GITHUB_TOKEN: ${{ github.token }}
