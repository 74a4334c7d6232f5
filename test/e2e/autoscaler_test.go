package e2e

import (
	"testing"

	. "github.com/onsi/gomega"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/test/sandbox"
	"github.com/capi-preflight/cluster-api-preflight/test/sandbox/drive"
)

// putScale is how cluster-autoscaler scales up to 1.32. Since then it sends what TryScale does.
func putScale(p *drive.Pool, replicas int32) (warnings []string, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		scale, obj := &autoscalingv1.Scale{}, p.Object.DeepCopyObject().(client.Object)
		p.Must(p.Client.SubResource("scale").Get(p.Ctx, obj, scale))
		scale.Spec.Replicas, warnings = replicas, nil
		return p.Client.SubResource("scale").Update(sandbox.CollectWarnings(p.Ctx, &warnings), obj, client.WithSubResourceBody(scale))
	})
	return warnings, err
}

func TestTheAutoscalerIsRefusedOnlyAnIncreaseUnderALastingHold(t *testing.T) {
	t.Parallel()
	for name, scale := range map[string]func(*drive.Pool, int32) ([]string, error){"PUT": putScale, "PATCH": (*drive.Pool).TryScale} {
		t.Run(name, func(t *testing.T) {
			e := start(t, checksOnly)
			c := e.ManagedCluster("a", v131)
			autoscaled := []drive.Option{drive.Annotated(clusterv1.AutoscalerMinSizeAnnotation, "0"), drive.Annotated(clusterv1.AutoscalerMaxSizeAnnotation, "9")}
			pools := []*drive.Pool{c.Pool("md", v131, 0, autoscaled...), c.Standalone("ms", v131, 0, autoscaled...)}
			manual := c.Pool("manual", v131, 0)

			e.Annotate(c.Object, holdKey, "quota is spent")
			for _, p := range pools {
				e.Eventually(p.Passed).Should(held("quota is spent"))
				e.Expect(scale(p, 1)).Error().To(refused("cannot grow until someone acts", "quota is spent"), "from zero")
			}
			e.Expect(scale(manual, 1)).To(ConsistOf(mentions("will wait")))
			manual.Scale(0)

			c.BeginUpgrade(v1311)
			e.Unannotate(c.Object, holdKey)
			for _, p := range pools {
				e.Eventually(p.Passed).Should(And(held("is upgrading"), Not(mentions("ExternalHold"))))
				e.Expect(scale(p, 1)).To(ConsistOf(mentions("will wait", "is upgrading")))
			}
			c.Finish()
			for _, p := range pools {
				e.Eventually(p.Passed).Should(passing())
				e.Expect(scale(p, 2)).To(BeEmpty())
			}

			for _, p := range pools {
				p.Settle(2, v131)
			}
			e.Annotate(c.Object, holdKey, "")
			for _, p := range pools {
				e.Eventually(p.Passed).Should(held())
				e.Expect(scale(p, 3)).Error().To(refused())
				names := p.Names()
				p.Pick(names[1])
				e.Expect(scale(p, 1)).To(BeEmpty())
				e.Eventually(p.Names).Should(Equal(names[:1]))
			}
		})
	}
}
