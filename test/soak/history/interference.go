package history

import (
	"fmt"
	"strings"
)

// Interference returns each write that shows a hold, a hook or a rollout's record.
func Interference(writes []Write) (found []string) {
	for _, w := range writes {
		if w.Object == nil || w.Resource == "rolloutpolicies" {
			continue
		}
		annotations := fmt.Sprint(w.Object.Metadata.Annotations, w.Object.Metadata.Labels)
		if strings.Contains(annotations, "preflight.cluster.x-k8s.io") || w.Resource == "machines" && len(w.Object.Spec.Taints) > 0 {
			found = append(found, fmt.Sprintf("%s %s: %s", w.Resource, w.Key, annotations))
		}
	}
	return found
}
