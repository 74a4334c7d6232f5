# Live-migrates KubeVirt's virtual machines off a Node before it is cordoned.
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: live-migration
spec:
  point: PreDrain
  poolSelector:
    matchLabels:
      virtual-machines: "true"
  causes: [Rollout, ScaleDown, Manual] # Nothing migrates off a Node that is down.
  timeoutSeconds: 1800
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
            kubectl taint node "$PREFLIGHT_NODE" kubevirt.io/drain=draining:NoSchedule --overwrite
            while :; do
              left=`kubectl get virtualmachineinstances -A -l "kubevirt.io/nodeName=$PREFLIGHT_NODE" -o name`
              [ -n "$left" ] || exit 0
              sleep 10
            done
