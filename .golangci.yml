version: "2"

run:
  timeout: 10m
  allow-parallel-runners: true

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - mirror
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - testifylint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling] # unchecked Close, Flush, Remove and printing

  settings:
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-return
        - name: error-strings
        - name: exported
          arguments: [disableChecksOnMethods, disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: waitgroup-by-value
    testifylint:
      disable: [require-error, float-compare]

    # Imports point down the layers. Each rule denies the whole module, then
    # allows what lies below. Tests may import anything.
    depguard:
      rules:
        prometheus:
          files: ["$all", "!${base-path}/metrics/**", "!$test"]
          deny:
            - {pkg: github.com/ibex-rdma/ibex/metrics, desc: only programs that want Prometheus should link it}
            - {pkg: github.com/prometheus/, desc: only package metrics may import Prometheus}
        ibnet:
          files: ["${base-path}/ibnet/**", "!$test"]
          deny:
            - {pkg: github.com/ibex-rdma/ibex/bench, desc: imports point down}
        session:
          files: ["${base-path}/session/**", "!$test"]
          deny:
            - {pkg: github.com/ibex-rdma/ibex/bench, desc: imports point down}
            - {pkg: github.com/ibex-rdma/ibex/ibnet, desc: imports point down}
        collective:
          list-mode: lax
          files: ["${base-path}/internal/collective/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/rndv
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: the algorithms need only messages
        rndv:
          list-mode: lax
          files: ["${base-path}/rndv/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/link$
            - github.com/ibex-rdma/ibex/reqtable
            - github.com/ibex-rdma/ibex/internal/bulk
            - github.com/ibex-rdma/ibex/internal/config
            - github.com/ibex-rdma/ibex/internal/fifo
            - github.com/ibex-rdma/ibex/internal/wire
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: rndv is written once for all links, and knows only their interface
        mesh-and-boot:
          files: ["${base-path}/internal/mesh/**", "${base-path}/internal/boot/**", "!$test"]
          deny:
            - {pkg: github.com/ibex-rdma/ibex/bench, desc: imports point down}
            - {pkg: github.com/ibex-rdma/ibex/ibnet, desc: imports point down}
            - {pkg: github.com/ibex-rdma/ibex/session, desc: imports point down}
            - {pkg: github.com/ibex-rdma/ibex/rndv, desc: imports point down}
        links:
          list-mode: lax
          files: ["${base-path}/qp/**", "${base-path}/link/*/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/qp/
            - github.com/ibex-rdma/ibex/link$
            - github.com/ibex-rdma/ibex/link/internal
            - github.com/ibex-rdma/ibex/internal/bulk
            - github.com/ibex-rdma/ibex/internal/fifo
            - github.com/ibex-rdma/ibex/internal/memfd
            - github.com/ibex-rdma/ibex/link/linktest
            - github.com/ibex-rdma/ibex/reqtable
            - github.com/ibex-rdma/ibex/verbs
            - github.com/ibex-rdma/ibex/cgo
            - github.com/ibex-rdma/ibex/internal/config
            - github.com/ibex-rdma/ibex/internal/wire
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: a link knows neither the layers above it nor another link
        link:
          list-mode: lax
          files: ["${base-path}/link/*.go", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/reqtable
            - github.com/ibex-rdma/ibex/internal/config
            - github.com/ibex-rdma/ibex/internal/wire
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: the interface knows none of its implementations
        reqtable:
          list-mode: lax
          files: ["${base-path}/reqtable/**", "!$test"]
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: reqtable knows nothing of messages
        verbs:
          list-mode: lax
          files: ["${base-path}/verbs/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/verbs
            - github.com/ibex-rdma/ibex/cgo
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: verbs is usable alone
        cgo:
          list-mode: lax
          files: ["${base-path}/cgo/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/cgo
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: cgo is the bottom layer
        soft-roce:
          list-mode: lax
          files: ["${base-path}/soft-roce/**", "!$test"]
          allow:
            - github.com/ibex-rdma/ibex/soft-roce
            - github.com/ibex-rdma/ibex/verbs
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: softroce needs only verbs, to prove a device
        leaves:
          list-mode: lax
          files: ["${base-path}/soft-roce/rxetest/**", "${base-path}/internal/config/**", "${base-path}/internal/wire/**", "!$test"]
          deny:
            - pkg: github.com/ibex-rdma/ibex/
              desc: any package or test must be able to import this one
