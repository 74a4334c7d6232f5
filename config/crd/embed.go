// Package crd has the add-on's CustomResourceDefinitions, so that manifests can be validated with no API server.
package crd

import "embed"

// Files has one definition in each file below bases.
//
//go:embed bases/*.yaml
var Files embed.FS
