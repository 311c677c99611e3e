# Generated from the types in api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxsessions.loadline.dev
spec:
  group: loadline.dev
  names:
    categories:
    - loadline
    kind: SandboxSession
    plural: sandboxsessions
    shortNames:
    - ssess
    singular: sandboxsession
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .spec.runtime
      name: Runtime
      type: string
    - jsonPath: .status.isolation
      name: Isolation
      type: string
    - jsonPath: .status.runs
      name: Runs
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One sandbox that keeps its files and variables for the SandboxRuns that name it.
        properties:
          spec:
            description: What the sandbox is. Only closed and ttlSecondsAfterFinished can change.
            properties:
              closed:
                description: Set it to true to close the session, once any run under way has finished. It cannot be unset.
                type: boolean
              idleTimeoutSeconds:
                description: The session closes after this long without a run. Absent, it is 300.
                format: int64
                minimum: 1
                type: integer
              minimumIsolation:
                description: The floor, as for a SandboxRun.
                enum:
                - process
                - container
                - kernel
                - vm
                type: string
              runtime:
                description: What runs the code, as for a SandboxRun. Absent, it is javascript.
                maxLength: 63
                minLength: 1
                type: string
              ttlSecondsAfterFinished:
                description: Deletes the session this long after it closes. Absent, it is kept.
                format: int64
                minimum: 0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: 'idleTimeoutSeconds cannot change: create a new SandboxSession'
              rule: '(has(oldSelf.idleTimeoutSeconds) ? has(self.idleTimeoutSeconds) && self.idleTimeoutSeconds == oldSelf.idleTimeoutSeconds : !has(self.idleTimeoutSeconds))'
            - message: 'minimumIsolation cannot change: create a new SandboxSession'
              rule: '(has(oldSelf.minimumIsolation) ? has(self.minimumIsolation) && self.minimumIsolation == oldSelf.minimumIsolation : !has(self.minimumIsolation))'
            - message: 'runtime cannot change: create a new SandboxSession'
              rule: '(has(oldSelf.runtime) ? has(self.runtime) && self.runtime == oldSelf.runtime : !has(self.runtime))'
            - message: 'closed cannot be unset: create a new SandboxSession'
              rule: '!has(oldSelf.closed) || !oldSelf.closed || has(self.closed) && self.closed'
          status:
            default:
              observedGeneration: -1
            description: Where the session stands. The operator writes all of it but the attestation.
            properties:
              attestation:
                description: The closing record, signed. Only the attester writes it.
                properties:
                  payload:
                    description: The statement, in base64.
                    type: string
                  payloadType:
                    type: string
                  signatures:
                    items:
                      properties:
                        keyid:
                          default: ''
                          description: Hex SHA-256 of the raw public key. It is a hint, and decides nothing.
                          type: string
                        sig:
                          description: Ed25519, in base64.
                          type: string
                      required:
                      - sig
                      type: object
                    type: array
                required:
                - payload
                - payloadType
                - signatures
                type: object
              conditions:
                description: Ready is True while it is open, and Finished once it has closed or been refused.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              current:
                description: The run for which the next sequence number is reserved.
                properties:
                  name:
                    type: string
                  sequence:
                    format: int64
                    minimum: 0
                    type: integer
                  uid:
                    type: string
                required:
                - name
                - sequence
                - uid
                type: object
              grantProfile:
                description: The one GrantProfile that its runs may use, set by the first that names one.
                type: string
              idleSince:
                description: When it opened, or its latest run ended.
                format: date-time
                type: string
              isolation:
                description: The tier that the sandbox proved.
                enum:
                - process
                - container
                - kernel
                - vm
                type: string
              lastSha256:
                description: The digest of the latest run's record.
                type: string
              message:
                type: string
              observedGeneration:
                description: -1 until the operator has seen the session, and then absent.
                format: int64
                type: integer
              operator:
                description: The operator process that holds the sandbox.
                type: string
              phase:
                description: Pending, Open and Closed; or Refused, if it never had a sandbox.
                enum:
                - Pending
                - Open
                - Closed
                - Refused
                type: string
              placement:
                description: The sandbox, while the session is open.
                properties:
                  evidence:
                    additionalProperties:
                      type: string
                    description: What was seen of this one sandbox before it took code. It is not hardware attestation.
                    type: object
                  floor:
                    description: 'The floor in force: the highest of the run''s, its profile''s, its namespace''s and the cluster''s.'
                    enum:
                    - process
                    - container
                    - kernel
                    - vm
                    type: string
                  grantGeneration:
                    format: int64
                    type: integer
                  grantProfile:
                    type: string
                  grantSha256:
                    description: Digest of the profile's spec when the run started.
                    type: string
                  imageDigest:
                    description: The image or engine that ran the code.
                    type: string
                  isolation:
                    description: The tier that the evidence shows.
                    enum:
                    - process
                    - container
                    - kernel
                    - vm
                    type: string
                  previousSha256:
                    description: In a session, the digest of the record before this one.
                    type: string
                  provider:
                    description: What made the sandbox.
                    type: string
                  sandboxUid:
                    description: The UID of the pod, or the provider's own id for the sandbox.
                    type: string
                  sequence:
                    description: In a session, this run's place in it, from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  sessionUid:
                    description: In a session, its UID.
                    type: string
                  startedAt:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                required:
                - evidence
                - floor
                - imageDigest
                - isolation
                - provider
                - sandboxUid
                - startedAt
                type: object
              reason:
                description: The cause of the phase, as one CamelCase word.
                maxLength: 63
                type: string
              record:
                description: 'Once closed: how many runs it had, and the last one''s digest.'
                properties:
                  complete:
                    description: False if a further run may have begun whose record is gone.
                    type: boolean
                  evidence:
                    additionalProperties:
                      type: string
                    description: What was seen of this one sandbox before it took code. It is not hardware attestation.
                    type: object
                  finishedAt:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  floor:
                    description: 'The floor in force: the highest of the run''s, its profile''s, its namespace''s and the cluster''s.'
                    enum:
                    - process
                    - container
                    - kernel
                    - vm
                    type: string
                  grantGeneration:
                    format: int64
                    type: integer
                  grantProfile:
                    type: string
                  grantSha256:
                    description: Digest of the profile's spec when the run started.
                    type: string
                  imageDigest:
                    description: The image or engine that ran the code.
                    type: string
                  isolation:
                    description: The tier that the evidence shows.
                    enum:
                    - process
                    - container
                    - kernel
                    - vm
                    type: string
                  lastSha256:
                    description: The digest of the last run's record.
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  previousSha256:
                    description: In a session, the digest of the record before this one.
                    type: string
                  provider:
                    description: What made the sandbox.
                    type: string
                  reason:
                    type: string
                  runs:
                    format: int64
                    minimum: 0
                    type: integer
                  sandboxUid:
                    description: The UID of the pod, or the provider's own id for the sandbox.
                    type: string
                  sequence:
                    description: In a session, this run's place in it, from 1.
                    format: int64
                    minimum: 0
                    type: integer
                  sessionUid:
                    description: In a session, its UID.
                    type: string
                  sha256:
                    description: Digest of this record without this field.
                    type: string
                  startedAt:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  uid:
                    type: string
                  version:
                    description: The record's format.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - complete
                - evidence
                - finishedAt
                - floor
                - imageDigest
                - isolation
                - name
                - namespace
                - provider
                - reason
                - runs
                - sandboxUid
                - startedAt
                - uid
                - version
                type: object
              runs:
                description: The runs that have ended in it. A refused run is not counted.
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        title: SandboxSession
        type: object
        x-kubernetes-validations:
        - message: an open session can only go on or close
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Open'']) || has(self.status) && has(self.status.phase) && self.status.phase in [''Open'', ''Closed''] && self.status.runs >= oldSelf.status.runs'
        - message: 'once finished, these cannot change: phase, reason, runs, record'
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Closed'', ''Refused'']) || has(self.status) && (has(oldSelf.status.phase) ? has(self.status.phase) && self.status.phase == oldSelf.status.phase : !has(self.status.phase)) && (has(oldSelf.status.reason) ? has(self.status.reason) && self.status.reason == oldSelf.status.reason : !has(self.status.reason)) && (has(oldSelf.status.runs) ? has(self.status.runs) && self.status.runs == oldSelf.status.runs : !has(self.status.runs)) && (has(oldSelf.status.record) ? has(self.status.record) && self.status.record == oldSelf.status.record : !has(self.status.record))'
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .spec.ttlSecondsAfterFinished
    - jsonPath: .status.record.version
    - jsonPath: .status.attestation.payloadType
    served: true
    storage: true
    subresources:
      status: {}
