# A person approves each version rollout of a production pool, with
#   clusterctl preflight hook complete machinedeployment/POOL approval
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: MachineHook
metadata:
  name: approval
spec:
  point: PreUpgrade
  clusterSelector:
    matchLabels:
      environment: production
  timeoutSeconds: 86400
