# The manager has the rights of every ClusterRole with the label below. The two here can be left out by their
# variables. docs/security.md says what each gives.
#
# A variable is a label's key and not its value, because clusterctl's upgrade overwrites values and removes no key. So a right that
# was denied stays denied when the variable is unset. v0.2.0 denied one by the value of aggregate-to-manager.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aggregated-manager-role
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      preflight.cluster.x-k8s.io/aggregate-to-manager: allow
  - matchExpressions:
    - {key: preflight.cluster.x-k8s.io/allow, operator: Exists}
    - {key: preflight.cluster.x-k8s.io/deny, operator: DoesNotExist}
    - {key: preflight.cluster.x-k8s.io/aggregate-to-manager, operator: NotIn, values: [deny]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aggregated-manager-rolebinding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aggregated-manager-role}
subjects:
- {kind: ServiceAccount, name: manager, namespace: system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: create-jobs-role
  labels:
    preflight.cluster.x-k8s.io/${PREFLIGHT_CREATE_JOBS:=allow}: manager
rules:
- apiGroups: [batch]
  resources: [jobs]
  verbs: [create, patch]
# For a Job's termination message, and the manager's own image.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: read-any-bootstrap-role
  labels:
    preflight.cluster.x-k8s.io/${PREFLIGHT_READ_ANY_BOOTSTRAP:=allow}: manager
rules:
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources: ['*']
  verbs: [get, list, watch]
