#!/usr/bin/env bash
# Builds Cluster API's core manager, at the version that go.mod requires, as $1.
#
# Core has no flag for its webhook server's address and listens on every interface. The sandbox
# must stay on loopback, so a copy of core's main.go gets that one option. The copy is built in a
# throwaway module named under Cluster API's, which lets it import Cluster API's internal packages.
set -euo pipefail
cd "$(dirname "$0")/.."

out=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

go mod download sigs.k8s.io/cluster-api
source=$(go list -m -f '{{.Dir}}' sigs.k8s.io/cluster-api)/core/main.go
sed 's/webhook\.Options{$/&Host: "127.0.0.1",/' "$source" >"$work/main.go"
if cmp -s "$source" "$work/main.go"; then
  echo "$source no longer sets webhook.Options as $0 expects" >&2
  exit 1
fi

cp go.mod go.sum "$work"
cd "$work"
go mod edit -module sigs.k8s.io/cluster-api/sandbox
go build -o "$out" .
