package preflight

import (
	"math/rand/v2"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
)

func TestTheStrictestPolicyWinsInAnyOrder(t *testing.T) {
	policy := func(name string, skew, pause *int32, checks ...v1alpha1.CheckAction) *v1alpha1.PreflightPolicy {
		return &v1alpha1.PreflightPolicy{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       v1alpha1.PreflightPolicySpec{MaxKubeletSkew: skew, MaxPauseSeconds: pause, Checks: checks},
		}
	}
	hold := func(a v1alpha1.Action) v1alpha1.CheckAction {
		return v1alpha1.CheckAction{Name: v1alpha1.ExternalHold, Action: a}
	}
	kubeadm := func(a v1alpha1.Action) v1alpha1.CheckAction {
		return v1alpha1.CheckAction{Name: v1alpha1.KubeadmVersionSkew, Action: a}
	}
	policies := []*v1alpha1.PreflightPolicy{
		policy("a", new(int32(2)), nil, hold(v1alpha1.Skip), kubeadm(v1alpha1.Warn)),
		policy("b", new(int32(0)), new(int32(3e7)), hold(v1alpha1.Warn)),
		policy("c", new(int32(0)), new(int32(2e6)), kubeadm(v1alpha1.Enforce)),
		policy("d", nil, nil),
	}
	random := rand.New(rand.NewPCG(5, 6))
	for range 100 {
		random.Shuffle(len(policies), func(i, j int) { policies[i], policies[j] = policies[j], policies[i] })
		NewWithT(t).Expect(Strictest(policies)).To(Equal(Policy{
			MaxKubeletSkew: Setting[int]{0, "b"},
			MaxPause:       Setting[time.Duration]{2e6 * time.Second, "c"},
			Actions: map[v1alpha1.Check]Setting[v1alpha1.Action]{
				v1alpha1.ExternalHold:       {v1alpha1.Warn, "b"},
				v1alpha1.KubeadmVersionSkew: {v1alpha1.Enforce, "c"},
			},
		}))
	}
}
