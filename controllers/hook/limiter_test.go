package hook

import (
	"testing"

	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-preflight/cluster-api-preflight/api/v1alpha1"
	"github.com/capi-preflight/cluster-api-preflight/preflight/hook"
	"github.com/capi-preflight/cluster-api-preflight/test/fixture"
)

func TestTheLimiterCountsJobsAndReservations(t *testing.T) {
	g, now, h := NewWithT(t), fixture.Now, fixture.NewHook("h", v1alpha1.PreDrain)
	h.Spec.MaxConcurrent = new(int32(2))
	var (
		s      limiter
		cached []hook.Job
	)
	take := func(job, cluster string) bool {
		return s.take(hook.Task{Name: job, Hook: h}, client.ObjectKey{Name: cluster}, now, func() ([]hook.Job, error) { return cached, nil })
	}
	g.Expect([]bool{take("1", "a"), take("2", "b"), take("3", "c"), take("1", "a")}).To(Equal([]bool{true, true, false, true}))

	cached = []hook.Job{{Name: "1", HookUID: h.UID}}
	g.Expect(s.saw(cached[0])).To(ConsistOf(HaveField("Name", "c")))
	g.Expect(take("3", "c")).To(BeFalse(), "the cached Job takes over from its reservation")
	s.giveBack([]hook.Task{{Name: "2", Hook: h}})
	g.Expect(take("3", "c")).To(BeTrue())

	now = now.Add(reservationTimeout)
	g.Expect(take("4", "d")).To(BeTrue(), "a Job that never came is not counted for ever")
}
