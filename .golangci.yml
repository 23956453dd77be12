version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Imports point one way: root -> admin and engines -> stores -> contracts.
    depguard:
      rules:
        only-adapters-know-caddy:
          files:
            - "**/internal/**"
            - "**/checker/**"
            - "**/limiter/**"
            - "!**/internal/{admin,caddyhost,caddyquirks,cli,config,routing}/**"
          deny:
            - {pkg: github.com/caddyserver/caddy, desc: "ask the server through exchange.Host"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/admin, desc: "it knows Caddy"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/caddy, desc: "it knows Caddy"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/cli/, desc: "it knows Caddy"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/config, desc: "it knows Caddy"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/routing, desc: "it knows Caddy"}
        repeatsubmit:
          files: ["**/internal/repeatsubmit/**", "!$test"]
          deny:
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit, desc: "the engines do not know each other"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/store, desc: "an engine knows only the contract"}
        clicklimit:
          files: ["**/internal/clicklimit/**", "!$test"]
          deny:
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit, desc: "the engines do not know each other"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/store, desc: "an engine knows only the contract"}
        stores-and-contracts:
          files: ["**/internal/{store,conn,bounded,records,rules}/**", "**/checker/**", "**/limiter/**", "!$test"]
          deny:
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/clicklimit, desc: "engines import stores, not the other way round"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/repeatsubmit, desc: "engines import stores, not the other way round"}
            - {pkg: github.com/caddyrequestguard/caddy-requestguard/internal/telemetry, desc: "report through an observer"}
        contracts:
          files: ["**/checker/*.go", "**/limiter/*.go", "!$test"]
          allow: [$gostd]
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/caddyrequestguard/caddy-requestguard
