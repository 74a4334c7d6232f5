SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:

# Every build uses the release's settings, so that they all share one build cache.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

SERVERS := $(if $(KUBEBUILDER_ASSETS),,bin/kube-apiserver)

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' Makefile

.PHONY: demo
demo: build ## Start the sandbox, tell the story, and clean up
	@bin/demo

.PHONY: sandbox
sandbox: build ## Leave the sandbox running for kubectl, until Ctrl-C
	@bin/demo --stay

.PHONY: build
build: tools
	@echo "Building the add-on"
	@go build -o bin/ ./cmd/... ./test/sandbox/demo

.PHONY: test
test: test-unit test-e2e ## Run every test

.PHONY: test-unit
test-unit:
	CGO_ENABLED=1 go test -race $$(go list ./... | grep -v /test/)

.PHONY: test-e2e
test-e2e: tools
	go test -count=1 -p 1 -parallel 8 -timeout 40m ./test/... $(TESTFLAGS)

.PHONY: bench
bench: tools ## Measure speed and scale beside Cluster API (BENCH=regexp picks some)
	go test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 3h ./test/bench

.PHONY: lint
lint: bin/golangci-lint ## Type-check, vet and lint
	go build ./...
	go vet ./...
	bin/golangci-lint run

.PHONY: generate
generate: bin/controller-gen ## Regenerate deep copies, CRDs and RBAC
	bin/controller-gen object paths=./api/...
	bin/controller-gen crd rbac:roleName=manager-role paths=./api/... paths=./controllers/... \
		output:crd:dir=config/crd/bases output:rbac:dir=config/rbac

GENERATED = cksum api/*/zz_generated.* config/crd/bases/* config/rbac/role.yaml

.PHONY: verify
verify: ## Fail if a generated file or go.mod is out of date
	@before=$$($(GENERATED)); $(MAKE) --no-print-directory generate; \
		diff <(echo "$$before") <($(GENERATED)) || { echo "These were out of date. Commit them."; exit 1; }
	go mod tidy -diff

.PHONY: tools
tools: $(SERVERS) bin/capi-core bin/clusterctl ## Install what the sandbox needs into bin/

bin/kube-apiserver:
	@hack/install.sh servers

bin/golangci-lint bin/promtool:
	@hack/install.sh $(@F)

bin/capi-core: go.mod hack/build-core.sh
	@echo "Building Cluster API's manager (about 3 minutes the first time)"
	@mkdir -p bin && hack/build-core.sh $(CURDIR)/$@

bin/clusterctl: go.mod
	@echo "Building clusterctl"
	@go build -o $@ sigs.k8s.io/cluster-api/cmd/clusterctl && touch $@

bin/controller-gen: hack/tools/go.mod
	go build -C hack/tools -o $(CURDIR)/$@ sigs.k8s.io/controller-tools/cmd/controller-gen
