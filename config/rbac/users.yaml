# For people. The first two join Kubernetes' own view, edit and admin roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: ['*']
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: editor
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
# Not overrides, which lift what the fleet has set. Nor any status, in which the manager records that a hook's author was checked.
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: [machinehooks, preflightpolicies, rolloutpolicies]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Approving, stopping and resuming a run, and seeing what there is to decide. Bind it where the policy is, and where its clusters are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: approver
rules:
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: [rolloutpolicies]
  verbs: [approve]
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: [rolloutruns]
  verbs: [create, update]
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: ['*']
  verbs: [get, list, watch]
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, clusterclasses, machinedeployments, machinesets, machinepools, machines]
  verbs: [list, watch]
- apiGroups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
  resources: ['*']
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
---
# All that the CLI needs, except for cleanup and approving. Bind it in a namespace, or for the whole fleet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cli
rules:
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, clusterclasses, machinedeployments, machinesets, machinepools, machines]
  verbs: [get, list, watch]
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters, machinedeployments, machinepools, machines]
  verbs: [patch]
- apiGroups: [preflight.cluster.x-k8s.io, controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io]
  resources: ['*']
  verbs: [list, watch]
- apiGroups: [bootstrap.cluster.x-k8s.io]
  resources:
  - ck8sconfigtemplates
  - eksconfigtemplates
  - gkeconfigtemplates
  - k0sworkerconfigtemplates
  - kthreesconfigtemplates
  - kubeadmconfigtemplates
  - microk8sconfigtemplates
  - nodeadmconfigtemplates
  - rke2configtemplates
  - talosconfigtemplates
  verbs: [list, watch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: [preflightoverrides]
  verbs: [create, delete]
- apiGroups: [preflight.cluster.x-k8s.io]
  resources: [rolloutruns]
  verbs: [get, create, update]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
# For inspect, which also needs the Secret with a cluster's kubeconfig. This role gives no Secret.
- apiGroups: [cluster.x-k8s.io]
  resources: [machinedrainrules]
  verbs: [list]
# For hook logs.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [list]
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
