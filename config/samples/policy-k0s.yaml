# k0s supports workers one minor behind the control plane, where Kubernetes itself allows three.
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: PreflightPolicy
metadata:
  name: k0s
spec:
  clusterSelector:
    matchLabels:
      distribution: k0s
  maxKubeletSkew: 1
