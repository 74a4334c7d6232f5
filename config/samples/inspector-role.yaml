# For a workload cluster: all that an inspection reads. Bind it to the user of a kubeconfig of your own, store that in the Secret
# <cluster>-inspector under the key "value", and give the hook inspect.kubeconfigSuffix: inspector.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: capi-preflight-inspector
rules:
- apiGroups: [""]
  resources: [namespaces, pods]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets, deployments, statefulsets]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- nonResourceURLs: [/metrics]
  verbs: [get]
