name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # A vulnerability can be published while no commit is made.
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
      # .ci/run installs the servers that the tests need, and the Python tools, with micromamba.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # Without root, the tests of other users, mounts and PID 1 would skip.
      - name: Lint and test
        run: sudo env "PATH=$PATH" CI=true GOFLAGS=-buildvcs=false bash .ci/run

  vulnerabilities:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          check-latest: true
      - name: Look for known vulnerabilities
        run: go run golang.org/x/vuln/cmd/govulncheck@latest ./...
