# Runs the default branch's bot, which reads the comment from the event's file.
name: MoE slash commands

on:
  issue_comment: # zizmor: ignore[dangerous-triggers] no code of the pull request is checked out
    types: [created, edited]

permissions: {}
cache-mode: none

jobs:
  answer:
    name: answer
    # Loose, so that a typo gets a reply too.
    if: >-
      github.event.issue.pull_request && github.event.comment.user.type != 'Bot' &&
      (contains(github.event.comment.body, '/r') || contains(github.event.comment.body, '/t'))
    runs-on: ubuntu-latest
    timeout-minutes: 15
    # One at a time for each author's pull requests, or two commands could slip past a cooldown.
    concurrency:
      group: moe-slash-commands-${{ github.event.issue.user.id }}
      queue: max
    permissions:
      actions: write # start and restart runs
      contents: read
      issues: write # reactions
      pull-requests: write # labels and replies
      statuses: write # the approval
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: scripts/setup
      - run: .venv/bin/moe-harness bot
        env:
          GITHUB_TOKEN: ${{ github.token }}
