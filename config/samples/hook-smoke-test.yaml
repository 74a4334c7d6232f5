# Keeps Pods off a new Node until it offers a GPU. The driver's DaemonSets must tolerate the taint
# preflight.cluster.x-k8s.io/pre-schedule.
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: gpu-smoke-test
spec:
  point: PreSchedule
  poolSelector:
    matchLabels:
      gpu: "true"
  timeoutSeconds: 900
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
            kubectl wait "node/$PREFLIGHT_NODE" --timeout=15m --for=condition=Ready
            kubectl wait "node/$PREFLIGHT_NODE" --timeout=15m \
              --for=jsonpath='{.status.allocatable.nvidia\.com/gpu}'
