# While no manager answers, these refuse what would replace workers or move a control plane. Our mutating webhook puts the stored
# generation into the annotation "admitted", so a write that lacks it has not been judged. They see only objects with the annotation
# "enforced", which nothing in audit mode has. They ignore their own errors, so that a fault in them stops no pool.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-rollouts
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [machinesets], operations: [CREATE, UPDATE]}
  matchConditions:
  # So a move, a restore and a person pass.
  - name: by-its-machinedeployment
    expression: >-
      request.?options.?fieldManager.orValue('') == 'capi-machinedeployment'
  - name: enforced
    expression: >-
      !has(object.metadata.deletionTimestamp) && object.metadata.?annotations[?'preflight.cluster.x-k8s.io/enforced'].hasValue()
  variables:
  - name: now
    expression: object.metadata.annotations
  - name: before
    expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  - name: replicas
    expression: object.spec.?replicas.orValue(0)
  - name: stored
    expression: "oldObject == null ? 0 : oldObject.spec.?replicas.orValue(0)"
  - name: poolSize
    expression: int(variables.now[?'machinedeployment.clusters.x-k8s.io/desired-replicas'].orValue('0'))
  - name: poolGrows
    expression: variables.poolSize > int(variables.before[?'machinedeployment.clusters.x-k8s.io/desired-replicas'].orValue('0'))
  - name: admitted
    expression: "variables.now[?'preflight.cluster.x-k8s.io/admitted'].orValue('') == string(oldObject == null ? 0 : oldObject.metadata.generation)"
  # A pool's first MachineSet is no rollout. Any later one is, even an empty one, since it could be raised next.
  - name: begins
    expression: >-
      oldObject == null && variables.poolSize > 0 && variables.now[?'machinedeployment.clusters.x-k8s.io/revision'].orValue('1') != '1'
  - name: surges
    expression: >-
      variables.replicas > variables.stored && 'preflight.cluster.x-k8s.io/rolling' in variables.before && !variables.poolGrows
  - name: removes
    expression: variables.replicas < variables.stored && variables.replicas < variables.poolSize
  validations:
  - expression: variables.admitted || !variables.begins && !variables.surges && !variables.removes
    messageExpression: >-
      'this is a step of a rollout, and the preflight manager did not answer; the rollout waits until it does. To go on without it: kubectl -n ' +
      request.namespace + ' annotate machinedeployment ' + object.metadata.?labels[?'cluster.x-k8s.io/deployment-name'].orValue('NAME') +
      ' preflight.cluster.x-k8s.io/enforced-, or for every pool: clusterctl preflight cleanup -n ' + request.namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-rollouts
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-rollouts
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: keep-versions
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
    - {apiGroups: [cluster.x-k8s.io], apiVersions: [v1beta2], resources: [clusters], operations: [UPDATE]}
    - {apiGroups: [controlplane.cluster.x-k8s.io, infrastructure.cluster.x-k8s.io], apiVersions: ['*'], resources: ['*'], operations: [UPDATE]}
  matchConditions:
  - name: enforced
    expression: >-
      oldObject.metadata.?annotations[?'preflight.cluster.x-k8s.io/enforced'].hasValue()
  variables:
  - name: now
    expression: object.metadata.?annotations.orValue({})
  - name: moves
    expression: >-
      object.?spec.?version != oldObject.?spec.?version || object.?spec.?topology.?version != oldObject.?spec.?topology.?version ||
      oldObject.metadata.annotations['preflight.cluster.x-k8s.io/enforced'] == 'spec' && object.spec != oldObject.spec &&
      [object.spec, oldObject.spec].exists(spec, spec.exists(field,
        !(field in ['replicas', 'controlPlaneEndpoint']) && object.spec[?field] != oldObject.spec[?field]))
  # Cluster API removes the step whenever it looks at the topology, and a client-side apply removes a deferral. Our webhook puts both back.
  - name: dropsStep
    expression: >-
      'before-upgrade.hook.cluster.cluster.x-k8s.io/preflight-rollout' in variables.now &&
      !('topology.internal.cluster.x-k8s.io/upgrade-step' in variables.now) &&
      'topology.internal.cluster.x-k8s.io/upgrade-step' in oldObject.metadata.annotations
  - name: dropsDeferral
    expression: >-
      request.?options.?fieldManager.orValue('') != 'capi-preflight' && !variables.moves &&
      oldObject.?spec.?topology.?workers.?machinePools.orValue([]).exists(before,
        before.?metadata.?annotations[?'topology.cluster.x-k8s.io/defer-upgrade'].orValue('') == 'preflight-rollout' &&
        object.?spec.?topology.?workers.?machinePools.orValue([]).exists(now,
          now.name == before.name && !now.?metadata.?annotations[?'topology.cluster.x-k8s.io/defer-upgrade'].hasValue()))
  validations:
  - expression: >-
      !variables.dropsStep && !variables.dropsDeferral &&
      (!variables.moves || variables.now[?'preflight.cluster.x-k8s.io/admitted'].orValue('') == string(oldObject.metadata.generation))
    messageExpression: >-
      'this would move a control plane, and the preflight manager did not answer; try again when it does. To go on without it: kubectl -n ' +
      request.namespace + ' annotate ' + request.resource.resource + ' ' + request.name + ' preflight.cluster.x-k8s.io/enforced-'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: keep-versions
  labels: {preflight.cluster.x-k8s.io/for-outages: "true"}
spec:
  policyName: keep-versions
  validationActions: [Deny]
