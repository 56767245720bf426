name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The set-up scripts take their packages from Debian. This image is Debian 12 with Node 20, git and a C compiler.
    container: node:20-bookworm
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends cmake python3-venv
      - run: npm install --global npm@11
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
