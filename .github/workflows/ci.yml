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

  wheel:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    # The runner has no nvcc, so these take CPU tensors. The check of a script works on any device.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install build && python -m build
      - uses: actions/upload-artifact@v4
        with:
          name: lockstep-torch-python${{ matrix.python }}
          path: dist/*.whl
