# Waits for Rook Ceph to be healthy before each worker is drained, so that the last one's data has
# been rebuilt first.
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: storage-rebuilt
spec:
  point: PreDrain
  poolSelector:
    matchLabels:
      storage: "true"
  causes: [Rollout, ScaleDown]
  timeoutSeconds: 14400
  job:
    mountWorkloadKubeconfig: true
    template:
      spec:
        automountServiceAccountToken: false
        containers:
        - name: hook
          image: example.com/kubectl-with-sh:v1 # Replace with any image that has sh and kubectl.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            runAsUser: 65532
            seccompProfile: {type: RuntimeDefault}
          command: [sh, -euc]
          args:
          - |
            kubectl -n rook-ceph wait cephcluster --all --timeout=4h \
              --for=jsonpath='{.status.ceph.health}'=HEALTH_OK
