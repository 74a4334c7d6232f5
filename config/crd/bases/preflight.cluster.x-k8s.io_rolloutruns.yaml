---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: rolloutruns.preflight.cluster.x-k8s.io
spec:
  group: preflight.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: RolloutRun
    listKind: RolloutRunList
    plural: rolloutruns
    shortNames:
    - ror
    singular: rolloutrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.policyName
      name: Policy
      type: string
    - jsonPath: .spec.started
      name: Started
      type: date
    - jsonPath: .spec.ended
      name: Ended
      type: date
    - jsonPath: .spec.halts[-1:].reason
      name: Last halt
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'RolloutRun records one run of a RolloutPolicy: from a first
          change until no member has one waiting, rolling, soaking or halted.'
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: spec is the record.
            properties:
              decisions:
                description: decisions has what people have decided, in that order.
                items:
                  description: RunDecision is one thing that a person has decided.
                  properties:
                    action:
                      description: action is what was decided.
                      enum:
                      - Approve
                      - Stop
                      - Resume
                      type: string
                    by:
                      description: by is set to the user who adds the decision.
                      maxLength: 1024
                      type: string
                    reason:
                      description: reason is for whoever reads it later.
                      maxLength: 256
                      type: string
                    stage:
                      description: stage is the one that is approved.
                      maxLength: 63
                      type: string
                    time:
                      description: time is set to when it is added.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                    version:
                      description: version approves the stage's upgrade to that version
                        too, for control planes whose edit is refused until their
                        turn.
                      maxLength: 256
                      type: string
                  required:
                  - action
                  type: object
                  x-kubernetes-validations:
                  - message: an approval needs a stage
                    rule: self.action != 'Approve' || has(self.stage)
                  - message: a stop needs a reason
                    rule: self.action != 'Stop' || has(self.reason)
                maxItems: 1024
                type: array
                x-kubernetes-list-type: atomic
              ended:
                description: ended is when no member had a change waiting, rolling,
                  soaking or halted any more.
                format: date-time
                pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                type: string
              halts:
                description: halts has each halt, with its cause. Of those that were
                  resumed, the last 32 are kept.
                items:
                  description: RunHalt is one halt of a run. It stops the members
                    of its stage, and of every later one.
                  properties:
                    changesUntil:
                      description: changesUntil is the time up to which a change counts
                        as part of the one that was halted.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                    cluster:
                      description: cluster is the namespace and name of the Cluster
                        in which it was found.
                      maxLength: 317
                      type: string
                    clusterStage:
                      description: clusterStage is the name of the cluster stage.
                        It is empty for the clusters that match none.
                      maxLength: 63
                      type: string
                    member:
                      description: member is the kind and name of what failed there.
                      maxLength: 317
                      type: string
                    message:
                      description: message gives the cause, and the way out.
                      maxLength: 4096
                      type: string
                    poolStage:
                      description: poolStage is the name of the pool stage, likewise.
                        For control planes it is "(control plane)".
                      maxLength: 63
                      type: string
                    reason:
                      description: reason is Failed, Abandoned or Stopped.
                      maxLength: 63
                      type: string
                    resumed:
                      description: resumed is when someone ended the halt.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                    template:
                      description: template is the hash of the template that failed.
                      maxLength: 63
                      type: string
                    time:
                      description: time is when the halt began.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                  required:
                  - changesUntil
                  - reason
                  - time
                  type: object
                maxItems: 2048
                type: array
                x-kubernetes-list-type: atomic
              number:
                description: number counts the runs of the policy, from 1.
                format: int32
                maximum: 2147483647
                minimum: 1
                type: integer
              policyName:
                description: policyName is a RolloutPolicy in the run's namespace.
                maxLength: 253
                type: string
              policyUID:
                description: policyUID tells the manager that the policy has been
                  created anew, as by a move, so that its members may be yet to come.
                maxLength: 63
                type: string
              stages:
                description: stages has the stages that have begun.
                items:
                  description: RunStage is how one stage has fared.
                  properties:
                    changed:
                      description: changed is when the last commit that it has begun
                        arrived.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                    clusterStage:
                      description: clusterStage is the name of the cluster stage.
                        It is empty for the clusters that match none.
                      maxLength: 63
                      type: string
                    ended:
                      description: ended is when it got its result.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                    poolStage:
                      description: poolStage is the name of the pool stage, likewise.
                        For control planes it is "(control plane)".
                      maxLength: 63
                      type: string
                    result:
                      description: result is Passed or Abandoned, and empty until
                        then.
                      maxLength: 63
                      type: string
                    started:
                      description: started is when its first member began.
                      format: date-time
                      pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                      type: string
                  required:
                  - started
                  type: object
                maxItems: 2048
                type: array
                x-kubernetes-list-type: atomic
              started:
                description: started is when the first of its changes arrived. A run
                  that has only been given decisions has yet to start.
                format: date-time
                pattern: ^[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z$
                type: string
            required:
            - number
            - policyName
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources: {}
