package observe

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"time"

	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Template stands for all that Cluster API starts a rollout for: a hash, and the rollout.after that has passed, if any.
type Template string

// TemplateOf returns what a pool is to roll to.
func TemplateOf(md *clusterv1.MachineDeployment, now time.Time) Template {
	template := HashTemplate(&md.Spec.Template.Spec)
	if after := md.Spec.Rollout.After; !after.IsZero() && !now.Before(after.Time) {
		template += Template(fmt.Sprint("@", after.Unix()))
	}
	return template
}

// HashTemplate covers the fields whose change starts a rollout. They are named one by one, so that a newer Cluster API's fields
// leave stored records valid.
func HashTemplate(spec *clusterv1.MachineSpec) Template {
	bootstrap, host := spec.Bootstrap.ConfigRef, spec.InfrastructureRef
	sum := sha256.Sum256([]byte(strings.Join([]string{
		spec.Version, spec.FailureDomain, bootstrap.APIGroup, bootstrap.Kind, bootstrap.Name, ptr.Deref(spec.Bootstrap.DataSecretName, ""), host.APIGroup, host.Kind, host.Name,
	}, "\x00")))
	return Template(hex.EncodeToString(sum[:8]))
}

// Hash returns the template without its rollout.after.
func (t Template) Hash() Template {
	hash, _, _ := strings.Cut(string(t), "@")
	return Template(hash)
}
