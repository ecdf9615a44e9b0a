# Runs a Go project's tests on soft-RoCE, on a runner that need not be
# privileged. Copy it into .gitlab-ci.yml. It has never been run on GitLab.
rdma:
  image: golang:1.27-bookworm
  timeout: 30m
  variables:
    IBEX_TEST_RXE: required # a test that finds no device fails instead of skipping
    SOFTROCE_CACHE: $CI_PROJECT_DIR/.cache/softroce # GitLab caches only below the project
  cache:
    key: softroce-bookworm-1 # change it to get a newer kernel
    paths: [.cache/softroce]
  before_script:
    - apt-get update
    - apt-get install -y --no-install-recommends qemu-system-x86 xz-utils ibverbs-providers
    - go install github.com/ibex-rdma/ibex/cmd/softroce@latest
    - softroce fetch
  script:
    - go test -exec 'softroce run --' -coverprofile cover.out ./...
