name: checks

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  nox:
    name: ${{ matrix.sessions }}
    runs-on: ubuntu-latest
    timeout-minutes: ${{ matrix.sessions == 'slow' && 120 || 45 }}
    strategy:
      fail-fast: false
      matrix:
        sessions:
          - lint types imports docs
          - pythons(3.11)
          - pythons(3.12)
          - pythons(3.13)
          - lowest
          - slow
          - alone
          - readme(pip)
          - readme(uv)
    steps:
      - name: Make room for two copies of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # a shallow clone cannot be installed from by a git URL
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv
      - name: Run nox
        env:
          SESSIONS: ${{ matrix.sessions }}
        run: echo "$SESSIONS" | xargs uv run nox --sessions
