# Runs a Go project's tests on soft-RoCE. Copy it to .github/workflows/rdma.yml.
# It has passed actionlint, and has never been run on GitHub or on Ubuntu.
name: rdma
on: [push, pull_request]
permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      IBEX_TEST_RXE: required # a test that finds no device fails instead of skipping
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version: "1.27"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/softroce
          key: softroce-ubuntu-24.04-1 # change it to get a newer kernel
      - name: Install softroce
        run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends qemu-system-x86 zstd ibverbs-providers
          go install github.com/ibex-rdma/ibex/cmd/softroce@latest
          softroce fetch
      - run: go test -exec 'softroce run --' -coverprofile cover.out ./...
