# make test   installs what is missing, then runs every test on the host and on rxe
# make test-hardware   runs the device tests on this host's adapter, or on IBEX_DEVICE
# make lint   runs go vet and golangci-lint
# make soak   runs two rxe hosts under faults for ten minutes, or as in: make soak SOAK=1h
# make dist   builds the release archives in dist/
#
# PKGS narrows the first three to some packages: make test-rxe PKGS=./qp/...

PKGS ?= ./...
SOAK ?= 10m

GOLANGCI_LINT := go run -ldflags="-s -w" github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0

# test/grpc is a module of its own, which ./... does not reach. A narrowed run leaves it out.
GRPC := $(if $(filter ./...,$(PKGS)),test/grpc)
IN_GRPC := $(if $(GRPC),cd $(GRPC) &&,@:)

# A test that lacks a prerequisite fails instead of skipping.
export IBEX_TEST_STRICT := 1
# The race detector would otherwise wait a second as each process ends.
export GORACE ?= atexit_sleep_ms=0

.PHONY: test test-host test-rxe test-hardware soak builds deps lint
.NOTPARALLEL:

test: test-host test-rxe

# Some tests, such as those that count allocations or boot VMs, are built only without -race.
# make lint vets them all.
test-host: deps
	go test -count=1 -vet=off -race $(PKGS)
	go test -count=1 -vet=off $(PKGS)
	$(IN_GRPC) go test -count=1 -vet=off -race ./...

test-rxe: deps
	.ci/test-on-rxe $(PKGS) $(GRPC)

test-hardware:
	.ci/test-on-hardware $(PKGS) $(GRPC)

# Each wait in the soak has its own time limit.
soak: export IBEX_TEST_SOAK = $(SOAK)
soak: deps
	go test -count=1 -v -timeout=0 ./test/soak

# The other supported builds. Unlike go build, go vet compiles the tests too.
builds:
	.ci/install-packages
	CGO_ENABLED=0 go vet $(PKGS)
	CGO_ENABLED=1 GOARCH=arm64 CC=aarch64-linux-gnu-gcc go build -gcflags='all=-N -l' $(PKGS)

deps:
	.ci/install-packages
	go run ./cmd/softroce fetch

ARCHES ?= amd64 arm64
.PHONY: dist check-install check-container
dist:
	.ci/dist dist $(ARCHES)

# Checks for before a release. They are too slow for make test.
check-install: deps
	.ci/check-install

check-container: deps
	.ci/check-container $(ROOT)

# depguard cannot see import "C", so go list checks that only cgo/ has it.
lint:
	! go list -f '{{if .CgoFiles}}{{.ImportPath}} imports C{{end}}' $(PKGS) | grep -v '/ibex/cgo[ /]'
	go vet $(PKGS)
	$(GOLANGCI_LINT) run $(PKGS)
	$(IN_GRPC) $(GOLANGCI_LINT) run ./...

# These measure ibex beside MPI libraries: compare the headline figures, and sweep every feature briefly.
# They take, for example: make compare TABLES=shm ONLY='lat:8 bw' ROUNDS=5, and make sweep LINK=tcp ONLY=bcast.
.PHONY: compare sweep
compare:
	bench/rivals/compare $(TABLES)

sweep:
	bench/rivals/sweep $(LINK)
