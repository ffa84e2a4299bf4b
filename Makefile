# Every target covers all the modules of go.work.
MODULES := $(shell go list -m -f '{{.Dir}}')
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -X github.com/culprit-go/culprit/internal/version.stamp=$(VERSION) \
	-X github.com/culprit-go/culprit/cdn/internal/version.stamp=$(VERSION)

LINT_VERSION := v2.12.2
LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

# What runs inside a user's service is also tested under the race detector, which needs a C compiler.
IN_SERVICE := $(wildcard auto holmes sink hedge cache gctune internal/limits internal/sense internal/capture internal/incident internal/deliver)

each = set -e; for dir in $(MODULES); do (cd "$$dir" && $(1)); done

.PHONY: build install build-refreshd install-refreshd test race race-refreshd lint lint-version portable tidy

build:
	CGO_ENABLED=0 go build -ldflags '$(LDFLAGS)' -o bin/culprit ./cmd/culprit

install:
	CGO_ENABLED=0 go install -ldflags '$(LDFLAGS)' ./cmd/culprit

build-refreshd:
	CGO_ENABLED=0 go build -ldflags '$(LDFLAGS)' -o bin/refreshd ./cdn/cmd/refreshd

install-refreshd:
	CGO_ENABLED=0 go install -ldflags '$(LDFLAGS)' ./cdn/cmd/refreshd

# One package at a time: many tests profile a real process, and must not compete for its CPU.
test:
	@$(call each,go test -p 1 -timeout 20m ./...)

race:
	go test -race -short $(if $(wildcard *.go),.) $(IN_SERVICE:%=./%/...) ./contrib/grpc/...

# Building SQLite for the race detector takes minutes, so CI leaves this out.
race-refreshd:
	go test -race -p 1 ./cdn/...

lint:
	@$(call each,go vet ./... && $(LINT) run --config "$(CURDIR)/.golangci.yml" ./...)

lint-version:
	@echo $(LINT_VERSION)

# Each module builds without the workspace, and the root builds for macOS and Windows, unoptimised to save time.
portable:
	@$(call each,GOWORK=off go vet ./...)
	GOOS=darwin GOARCH=arm64 go build -gcflags='all=-N -l' ./...
	GOOS=windows GOARCH=amd64 go build -gcflags='all=-N -l' ./...

tidy:
	@$(call each,GOWORK=off go mod tidy)
