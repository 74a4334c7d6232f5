package preflight

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestAHeldPoolComesDownToItsReplicasAndNoFurther(t *testing.T) {
	for name, row := range map[string]struct {
		pool            int32
		others          []SetSize
		current, wanted int32
		want            int32
	}{
		"a rollout":                            {3, nil, 3, 1, 3},
		"a scale-down":                         {2, nil, 3, 0, 2},
		"a scale-down that stops short":        {1, nil, 3, 2, 2},
		"Machines never made do not count":     {3, []SetSize{{Replicas: 2}}, 3, 1, 3},
		"Machines about to go do not count":    {3, []SetSize{{Replicas: 1, Alive: 2}}, 3, 1, 2},
		"a surge is given back":                {3, []SetSize{{Replicas: 1, Alive: 1}}, 3, 1, 2},
		"a pool that is short is never raised": {5, nil, 3, 1, 3},
		"after a revert":                       {3, []SetSize{{Replicas: 3, Alive: 3}}, 1, 0, 0},
	} {
		NewWithT(t).Expect(KeptReplicas(row.pool, row.others, row.current, row.wanted)).To(Equal(row.want), name)
	}
}
