# The API server evaluates these by itself, so they keep holds in place while no manager answers. They see only
# what carries our annotations. While a manager answers they never refuse, since its webhook has put the write right.
# They ignore their own errors, so that a fault in them stops no pool.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-holds
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [UPDATE]}
  matchConditions:
  - name: not-deleting
    expression: >-
      !has(object.metadata.deletionTimestamp)
  # rollout-floor is what v0.2.0 stored in place of replicas-floor.
  - name: held-or-kept
    expression: >-
      ['held', 'replicas-floor', 'rollout-floor'].exists(key, 'preflight.cluster.x-k8s.io/' + key in object.metadata.?annotations.orValue({}))
  variables:
  - name: now
    expression: object.metadata.annotations
  - name: before
    expression: oldObject.metadata.?annotations.orValue({})
  - name: replicas
    expression: object.spec.?replicas.orValue(0)
  - name: lowered
    expression: variables.replicas < oldObject.spec.?replicas.orValue(0)
  - name: poolSize
    expression: int(variables.now[?'machinedeployment.clusters.x-k8s.io/desired-replicas'].orValue('0'))
  - name: poolShrinks
    expression: variables.poolSize < int(variables.before[?'machinedeployment.clusters.x-k8s.io/desired-replicas'].orValue('0'))
  # Someone has taken the way out that the policy keep-rollouts names.
  - name: released
    expression: >-
      'preflight.cluster.x-k8s.io/rolling' in variables.now && !('preflight.cluster.x-k8s.io/enforced' in variables.now)
  - name: dropsHold
    expression: >-
      'preflight.cluster.x-k8s.io/held' in variables.now &&
      variables.before[?'cluster.x-k8s.io/disable-machine-create'].orValue('') == 'true' &&
      variables.now[?'cluster.x-k8s.io/disable-machine-create'].orValue('') != 'true'
  validations:
  # A MachineDeployment drops disable-machine-create in every write, a scale-down included. The next policy covers that one.
  - expression: >-
      !variables.dropsHold || variables.lowered || variables.poolShrinks
    reason: Forbidden
    message: >-
      the MachineSet is held, and the preflight manager did not answer; the hold stays until it does,
      or until: clusterctl preflight cleanup -n NAMESPACE
  - expression: >-
      !variables.lowered || variables.replicas >= variables.poolSize || variables.released ||
      ['replicas-floor', 'rollout-floor'].all(key, variables.replicas >= int(variables.now[?('preflight.cluster.x-k8s.io/' + key)].orValue('0')))
    reason: Forbidden
    message: >-
      the rollout is held, and the preflight manager did not answer; the pool keeps its Machines until it does,
      or until: clusterctl preflight cleanup -n NAMESPACE
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-holds
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-holds
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-machines-out
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet}
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machines], operations: [CREATE]}
  validations:
  - expression: >-
      params.metadata.?annotations[?'cluster.x-k8s.io/disable-machine-create'].orValue('') == 'true' ||
      !params.metadata.?annotations[?'preflight.cluster.x-k8s.io/held'].hasValue() ||
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.uid == params.metadata.uid)
    reason: Forbidden
    message: >-
      the Machine's MachineSet is held, and the preflight manager did not answer; the hold stays until it does,
      or until: clusterctl preflight cleanup -n NAMESPACE
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-machines-out
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-machines-out
  validationActions: [Deny]
  paramRef:
    selector:
      matchLabels:
        preflight.cluster.x-k8s.io/held: "true"
    parameterNotFoundAction: Allow
---
# Cluster API deletes an old MachineSet that is empty, as in a pool at zero, and with it a topology's copies of its templates. Unlike the others,
# this policy refuses while a manager answers too. It reads the MachineDeployment, so that no teardown depends on the manager.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-sources
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment}
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [DELETE]}
  matchConditions:
  - name: marked
    expression: >-
      ['source', 'enforced'].all(key, 'preflight.cluster.x-k8s.io/' + key in oldObject.metadata.?annotations.orValue({}))
  - name: of-a-pool-that-stays
    expression: >-
      !has(params.metadata.deletionTimestamp) &&
      oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.uid == params.metadata.uid)
  - name: by-a-service-account
    expression: >-
      request.userInfo.username.startsWith('system:serviceaccount:')
  validations:
  - expression: >-
      oldObject.metadata.?annotations[?'clusterctl.cluster.x-k8s.io/delete-for-move'].hasValue()
    reason: Forbidden
    message: the pool's rollout waits, so it keeps this MachineSet to grow in; there is nothing to do
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-sources
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-sources
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
---
# Keeps a renamed pool until its successor can have a Machine. It too refuses while a manager answers, and reads the Cluster, so that
# no teardown depends on the manager. Our webhook refuses a deletion that comes before the annotation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-renamed-pools
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinedeployments], operations: [DELETE]}
  matchConditions:
  - name: marked
    expression: >-
      'preflight.cluster.x-k8s.io/kept-for' in oldObject.metadata.?annotations.orValue({}) &&
      oldObject.spec.?replicas.orValue(0) > 0 && !has(oldObject.metadata.deletionTimestamp)
  - name: of-a-cluster-that-stays
    expression: >-
      params.metadata.name == oldObject.spec.clusterName && !has(params.metadata.deletionTimestamp) && !params.?spec.?paused.orValue(false)
  validations:
  - expression: >-
      ['preflight.cluster.x-k8s.io/force-delete', 'clusterctl.cluster.x-k8s.io/delete-for-move'].exists(key, key in oldObject.metadata.annotations)
    reason: Forbidden
    messageExpression: >-
      'MachineDeployment ' + oldObject.metadata.name + ' is kept, as the younger pool ' + oldObject.metadata.annotations['preflight.cluster.x-k8s.io/kept-for'] +
      ' can have no Machine until the control plane has had its turn; delete it again then. To delete it now, first run: kubectl -n ' +
      oldObject.metadata.namespace + ' annotate machinedeployment ' + oldObject.metadata.name + ' preflight.cluster.x-k8s.io/force-delete=true'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-renamed-pools
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-renamed-pools
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
