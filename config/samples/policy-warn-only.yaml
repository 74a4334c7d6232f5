# Shows what would be held in this namespace, and holds nothing but explicit holds.
apiVersion: preflight.cluster.x-k8s.io/v1alpha1
kind: PreflightPolicy
metadata:
  name: warn-only
spec:
  checks:
  - {name: ControlPlaneIsStable, action: Warn}
  - {name: KubernetesVersionSkew, action: Warn}
  - {name: KubeadmVersionSkew, action: Warn}
  - {name: ControlPlaneVersionSkew, action: Warn}
