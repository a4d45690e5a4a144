name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        # The long checks run weekly, and on request.
        script: ${{ fromJSON(contains(fromJSON('["schedule", "workflow_dispatch"]'), github.event_name) && '[".ci/run", ".ci/full"]' || '[".ci/run"]') }}
    runs-on: ubuntu-latest
    timeout-minutes: 240
    container:
      image: debian:12
      # For the tests' network namespaces and shared memory.
      options: --privileged --shm-size 2g
    steps:
      - run: apt-get update -qq && apt-get install -y -qq ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ${{ matrix.script }}
