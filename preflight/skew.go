package preflight

import (
	"fmt"
)

// MaxSkew is how many minors a kubelet may be behind its API server.
const MaxSkew = 3

// skewLimit returns how many minors a worker may be behind, and words that say who decided.
func skewLimit(worker Version, p Policy) (int, string) {
	limit := MaxSkew
	if worker.Minor < 25 {
		limit = 2
	}
	if p.MaxKubeletSkew.By != "" && p.MaxKubeletSkew.Value < limit {
		return p.MaxKubeletSkew.Value, "PreflightPolicy " + p.MaxKubeletSkew.By
	}
	return limit, "Kubernetes"
}

// A skewRule returns what is wrong with a worker joining a control plane, or "".
type skewRule func(worker Version, cp Span, p Policy) string

func kubeletRule(worker Version, cp Span, p Policy) string {
	if worker.CompareMinor(cp.Oldest) > 0 {
		return fmt.Sprintf("workers at %s would be newer than the control plane at %s", worker, cp.Oldest)
	}
	if worker.Major != cp.Newest.Major {
		return fmt.Sprintf("workers at %s would be a major behind the control plane at %s", worker, cp.Newest)
	}
	behind := cp.Newest.Minor - worker.Minor
	if limit, by := skewLimit(worker, p); behind > limit {
		return fmt.Sprintf("workers at %s would be %s behind the control plane at %s, and %s allows %d",
			worker, Count(behind, "minor"), cp.Newest, by, limit)
	}
	return ""
}

func kubeadmRule(worker Version, cp Span, _ Policy) string {
	for _, v := range []Version{cp.Oldest, cp.Newest} {
		if worker.CompareMinor(v) != 0 {
			return fmt.Sprintf("kubeadm at %s cannot join a control plane at %s, as their minors differ", worker, v)
		}
	}
	return ""
}

func kubernetesVersionSkew(f Facts) Result { return skew(f, kubeletRule) }

func kubeadmVersionSkew(f Facts) Result {
	if !f.Kubeadm {
		return result(Skipped, "the workers do not join through kubeadm")
	}
	return skew(f, kubeadmRule)
}

func skew(f Facts, rule skewRule) Result {
	worker, cp, err := versions(f.Version, f.ControlPlane)
	if err != nil {
		return undecided(err)
	}
	found := rule(worker, cp, f.Policy)
	if found == "" {
		return result(Pass, "workers at %s can join the control plane at %s", worker, cp.Newest)
	}

	finalWorker, final := afterUpgrade(f, worker, cp)
	if rule(finalWorker, Span{Oldest: final, Newest: final}, f.Policy) == "" {
		return result(Fail, "%s; this clears with the upgrade to %s that is under way", found, final)
	}

	var r Result
	switch {
	case f.Pool.Paused:
		r = result(Fail, "%s; to clear this, resume %s onto %s", found, f.Pool.Ref, final.MinorString())
		r.Commands = []string{f.Pool.Ref.Resume()}
	case worker.CompareMinor(final) > 0:
		r = result(Fail, "%s; to clear this, upgrade the control plane or set the pool to %s", found, final.MinorString())
	default:
		r = result(Fail, "%s; to clear this, move the pool to %s", found, final.MinorString())
	}
	if !f.Pool.Managed && !SameVersion(f.Pool.Version, final.String()) {
		r.Commands = append([]string{f.Pool.Ref.SetVersion(final.String())}, r.Commands...)
	}
	r.Lasting = true
	return r
}

// afterUpgrade returns the versions of the pool and of the control plane once everything that is
// under way has ended.
func afterUpgrade(f Facts, worker Version, cp Span) (finalWorker, final Version) {
	target, err := ParseVersion(f.Topology.Version)
	if err != nil {
		return worker, cp.Newest
	}
	if f.Pool.Managed && !f.Pool.Paused {
		worker = target
	}
	if target.Compare(cp.Newest) > 0 {
		return worker, target
	}
	return worker, cp.Newest
}

// versions parses both sides of a skew check.
func versions(worker string, cp ControlPlane) (Version, Span, error) {
	if worker == "" {
		return Version{}, Span{}, inapplicable("the workers' template states no version")
	}
	span, err := cp.Span()
	if err != nil {
		return Version{}, Span{}, err
	}
	if !span.Kubernetes() {
		return Version{}, Span{}, inapplicable(fmt.Sprintf("the control plane's version %s is not a Kubernetes version", span.Newest))
	}
	v, err := ParseVersion(worker)
	if err != nil {
		return Version{}, Span{}, fmt.Errorf("the workers' version is wrong: %w", err)
	}
	return v, span, nil
}

// controlPlaneVersionSkew saves creating Machines that the topology is about to replace.
func controlPlaneVersionSkew(f Facts) Result {
	switch {
	case f.Topology.Version == "" || !f.Pool.Managed:
		return result(Skipped, "no ClusterClass manages the pool")
	case f.Pool.Paused:
		return result(Skipped, "the pool is paused")
	}
	pool, _, err := versions(f.Pool.Version, f.ControlPlane)
	if err != nil {
		return undecided(err)
	}
	// The topology hands on the version in the control plane's spec, whatever a cloud made it run.
	cp := f.ControlPlane.Desired
	switch {
	case cp == "":
		return undecided(ErrNoVersion)
	case SameVersion(f.Pool.Version, cp):
		return result(Pass, "the pool has the control plane's version, %s", pool)
	case !SameVersion(f.Topology.nextFor(pool), cp):
		return result(Pass, "the pool sits out the control plane's step to %s", cp)
	}
	return result(Fail, "the pool is at %s and is about to receive %s; this clears when the topology hands it on", pool, cp)
}

// nextFor returns the next version that a pool will receive.
func (t Topology) nextFor(pool Version) string {
	for _, text := range t.WorkerPlan {
		if v, err := ParseVersion(text); err == nil && v.Compare(pool) > 0 {
			return text
		}
	}
	return t.Version
}
