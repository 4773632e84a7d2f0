version: "2"

run:
  tests: true

linters:
  default: standard
  enable: [errorlint, gocritic, lll, misspell, nilerr, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      ignore-rules: [enviroment] # the tests' favourite misspelt key
    staticcheck:
      dot-import-whitelist: [gopkg.in/check.v1]
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments: [{allowedPackages: [gopkg.in/check.v1]}]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
