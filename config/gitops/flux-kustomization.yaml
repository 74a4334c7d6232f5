# The part to add to the Flux Kustomization that applies your pools. It needs Flux 2.5 or later.
spec:
  wait: true
  # Flux looks at no new commit while it waits for health. So it waits briefly, and then syncs and waits again.
  timeout: 1m
  retryInterval: 1m
  healthCheckExprs:
  - apiVersion: cluster.x-k8s.io/v1beta2
    kind: MachineDeployment
    failed: >-
      status.?conditions.orValue([]).exists(c, c.?observedGeneration.orValue(0) == metadata.generation && (
      c.type == 'LifecycleHooksSucceeded' && c.status == 'False' && c.reason != 'Waiting' ||
      c.type == 'RolloutAdmitted' && c.reason == 'Halted'))
    # A pool is current when it has rolled and soaked, or when someone has paused it.
    current: >-
      spec.?paused.orValue(false) || status.?conditions.orValue([]).exists(c, c.type == 'PoolPaused') ||
      !status.?conditions.orValue([]).exists(c, c.type in ['MachinesCreated', 'LifecycleHooksSucceeded'] && c.status == 'False' ||
      c.type == 'RolloutAdmitted' && (c.reason != 'UpToDate' || c.?observedGeneration.orValue(0) != metadata.generation)) &&
      [status.?replicas, status.?upToDateReplicas, status.?availableReplicas].all(n, n.orValue(0) == spec.replicas)
