# Generated from the types in api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sandboxruns.loadline.dev
spec:
  group: loadline.dev
  names:
    categories:
    - loadline
    kind: SandboxRun
    plural: sandboxruns
    shortNames:
    - srun
    singular: sandboxrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.isolation
      name: Isolation
      type: string
    - jsonPath: .spec.grantProfile
      name: Profile
      type: string
    - jsonPath: .status.calls.total
      name: Calls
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
        description: Runs code at most once, in a fresh sandbox no weaker than the floor it asks for.
        properties:
          spec:
            description: What to run. Only cancelled and ttlSecondsAfterFinished can change.
            properties:
              artifacts:
                description: Paths of files to bring back, also after a failure or a timeout.
                items:
                  maxLength: 255
                  type: string
                  x-kubernetes-validations:
                  - message: a path is relative, such as out/plot.png, with no empty part, . or .., backslash or control character
                    rule: '!self.matches(''^/|/$|//|(^|/)[.][.]?(/|$)|[\\\\[:cntrl:]]'') && self != '''''
                maxItems: 100
                type: array
              cancelled:
                description: Set it to true to stop the run. It cannot be unset.
                type: boolean
              code:
                description: The program, of at most 131,072 characters.
                maxLength: 131072
                type: string
              files:
                description: Files to put in the run's directory. With the code or steps they may hold 1,000,000 characters.
                items:
                  properties:
                    base64:
                      description: The content, in place of text.
                      type: string
                    path:
                      description: Relative to the run's directory, such as data/sales.csv.
                      maxLength: 255
                      type: string
                      x-kubernetes-validations:
                      - message: a path is relative, such as out/plot.png, with no empty part, . or .., backslash or control character
                        rule: '!self.matches(''^/|/$|//|(^|/)[.][.]?(/|$)|[\\\\[:cntrl:]]'') && self != '''''
                    text:
                      description: The content, if it is text.
                      type: string
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: give a file either text or base64
                    rule: has(self.text) != has(self.base64)
                maxItems: 200
                type: array
              grantProfile:
                description: The GrantProfile whose routes the code may call. Absent, it can call nothing.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: give the name of a GrantProfile, or leave grantProfile out
                  rule: self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
              minimumIsolation:
                description: 'The floor: the weakest sandbox this run accepts, of process < container < kernel < vm. Absent, it is kernel where that tier is enabled, else container; in a session it is the session''s. The profile, the namespace and the cluster can raise it.'
                enum:
                - process
                - container
                - kernel
                - vm
                type: string
              runtime:
                description: 'What runs the code: javascript (QuickJS), typescript, or a runtime in the chart''s values, such as python or node. Absent, it is the session''s, or else javascript.'
                maxLength: 63
                minLength: 1
                type: string
              session:
                description: A SandboxSession of this namespace to run in. Absent, the run gets a fresh sandbox.
                maxLength: 253
                minLength: 1
                type: string
              steps:
                description: 'In place of code: up to 20 shell commands, which share a directory and stop at the first that fails.'
                items:
                  maxLength: 16384
                  minLength: 1
                  type: string
                maxItems: 20
                minItems: 1
                type: array
              timeoutSeconds:
                description: How long the code may run, not counting the wait for a sandbox. Absent, it is 30. A run that asks for more than the cluster's maximum is refused.
                format: int64
                minimum: 1
                type: integer
              ttlSecondsAfterFinished:
                description: Deletes the run this long after it finishes. Absent, the run is kept. Leave it out of runs that live in Git, which would be created, and so run, again.
                format: int64
                minimum: 0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: 'spec.code is missing or empty: put the program there, or give steps'
              rule: has(self.steps) || has(self.code) && self.code != ''
            - message: 'give code or steps, not both: a program for the steps goes in files'
              rule: '!has(self.steps) || !has(self.code)'
            - message: 'code, steps and files are over 1,000,000 characters: fetch large data through a GrantProfile'
              rule: '(has(self.code) ? size(self.code) : 0) + (has(self.steps) ? self.steps.map(s, size(s)).sum() : 0) + (has(self.files) ? self.files.map(f, has(f.text) ? size(f.text) : has(f.base64) ? size(f.base64) : 0).sum() : 0) <= 1000000'
            - message: 'artifacts cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.artifacts) ? has(self.artifacts) && self.artifacts == oldSelf.artifacts : !has(self.artifacts))'
            - message: 'code cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.code) ? has(self.code) && self.code == oldSelf.code : !has(self.code))'
            - message: 'files cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.files) ? has(self.files) && self.files == oldSelf.files : !has(self.files))'
            - message: 'grantProfile cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.grantProfile) ? has(self.grantProfile) && self.grantProfile == oldSelf.grantProfile : !has(self.grantProfile))'
            - message: 'minimumIsolation cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.minimumIsolation) ? has(self.minimumIsolation) && self.minimumIsolation == oldSelf.minimumIsolation : !has(self.minimumIsolation))'
            - message: 'runtime cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.runtime) ? has(self.runtime) && self.runtime == oldSelf.runtime : !has(self.runtime))'
            - message: 'session cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.session) ? has(self.session) && self.session == oldSelf.session : !has(self.session))'
            - message: 'steps cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.steps) ? has(self.steps) && self.steps == oldSelf.steps : !has(self.steps))'
            - message: 'timeoutSeconds cannot change: create a new SandboxRun'
              rule: '(has(oldSelf.timeoutSeconds) ? has(self.timeoutSeconds) && self.timeoutSeconds == oldSelf.timeoutSeconds : !has(self.timeoutSeconds))'
            - message: 'cancelled cannot be unset: create a new SandboxRun'
              rule: '!has(oldSelf.cancelled) || !oldSelf.cancelled || has(self.cancelled) && self.cancelled'
          status:
            default:
              observedGeneration: -1
            description: What became of the run. The operator writes all of it but the attestation.
            properties:
              attempt:
                description: Who is running the code, and where. Present only while the phase is Running.
                properties:
                  deadline:
                    description: When the run's timeout ends.
                    format: date-time
                    type: string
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
                  id:
                    description: Only the process that stored this id sends the code.
                    maxLength: 63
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
                  operator:
                    description: The operator process that runs it.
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
                - deadline
                - evidence
                - floor
                - id
                - imageDigest
                - isolation
                - operator
                - provider
                - sandboxUid
                - startedAt
                type: object
              attestation:
                description: The record, signed. Only the attester writes it.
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
              calls:
                description: The calls that the code tried, by route. It holds no path, query or body.
                properties:
                  denied:
                    description: Attempts that the broker did not send.
                    format: int64
                    minimum: 0
                    type: integer
                  routes:
                    description: The calls that were sent, by route and status.
                    items:
                      properties:
                        count:
                          format: int64
                          minimum: 0
                          type: integer
                        latencyMicros:
                          description: Time spent waiting for the API, summed.
                          format: int64
                          minimum: 0
                          type: integer
                        requestBytes:
                          description: Body bytes sent, summed.
                          format: int64
                          minimum: 0
                          type: integer
                        responseBytes:
                          description: Body bytes that reached the code, summed.
                          format: int64
                          minimum: 0
                          type: integer
                        route:
                          description: The route as the profile has it, such as GET /items/*.
                          type: string
                        status:
                          description: The API's HTTP status, or 0 if it gave none.
                          format: int64
                          maximum: 65535
                          minimum: 0
                          type: integer
                      required:
                      - count
                      - latencyMicros
                      - requestBytes
                      - responseBytes
                      - route
                      - status
                      type: object
                    type: array
                  routesTruncated:
                    description: True when there were more than 128 pairs of route and status. The least used are left out.
                    type: boolean
                  total:
                    description: Attempts, the denied among them.
                    format: int64
                    minimum: 0
                    type: integer
                required:
                - denied
                - routes
                - total
                type: object
              conditions:
                description: Finished is True in every final phase, and Succeeded tells whether that phase is Succeeded.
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
              findings:
                description: Advice on wasteful calls, if the profile gives it to callers.
                items:
                  description: A wasteful pattern in one run's calls. Only calls that were delivered with a 2xx status count.
                  properties:
                    addedLatencyMicros:
                      description: 'Modelled: the calls'' summed latency, less that of the one call that would do.'
                      format: int64
                      minimum: 0
                      type: integer
                    bytesMoved:
                      description: 'Measured: body bytes of the pattern''s calls, both ways. It is a total, not a saving.'
                      format: int64
                      minimum: 0
                      type: integer
                    extraCalls:
                      description: The calls of the pattern, less one.
                      format: int64
                      minimum: 0
                      type: integer
                    message:
                      type: string
                    overlapped:
                      description: 'Measured: whether any two of the calls were under way at once.'
                      type: boolean
                    pattern:
                      description: FanOut is six or more calls to a route with a wildcard. RepeatedRead is four or more GETs of one fixed path with answers of equal size.
                      enum:
                      - FanOut
                      - RepeatedRead
                      type: string
                    remedy:
                      description: What would end the pattern. Only UseBatchRoute is in the caller's hands.
                      enum:
                      - UseBatchRoute
                      - GrantBatchRoute
                      - CheckCandidateRoute
                      - AddBatchRoute
                      - Cache
                      type: string
                    route:
                      type: string
                    severity:
                      description: Medium from 25 calls, and for a fan-out High from 100.
                      enum:
                      - Low
                      - Medium
                      - High
                      type: string
                    suggestedRoute:
                      description: The route that could replace them.
                      type: string
                    wallMicros:
                      description: 'Measured: the time during which at least one of the calls was under way.'
                      format: int64
                      minimum: 0
                      type: integer
                  required:
                  - addedLatencyMicros
                  - bytesMoved
                  - extraCalls
                  - message
                  - overlapped
                  - pattern
                  - remedy
                  - route
                  - severity
                  - wallMicros
                  type: object
                type: array
              isolation:
                description: The tier that this run's sandbox proved. Absent when the run was refused.
                enum:
                - process
                - container
                - kernel
                - vm
                type: string
              message:
                description: The cause, and what to do about it.
                type: string
              observedGeneration:
                description: -1 until the operator has seen the run, and then absent, since no edit can outdate its status.
                format: int64
                type: integer
              phase:
                description: 'Pending and Running, then one of: Succeeded; Failed; Refused, which means that nothing ran; and Lost, which means that the code may have run, in whole or in part.'
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                - Refused
                - Lost
                type: string
              reason:
                description: The cause of the phase, as one CamelCase word.
                maxLength: 63
                type: string
              record:
                description: Digests that tie the request, the result and the calls to the sandbox. A refused run has none.
                properties:
                  callsSha256:
                    description: Digest of status.calls. Absent when the operator that ran the code was lost.
                    type: string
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
                  name:
                    type: string
                  namespace:
                    type: string
                  phase:
                    enum:
                    - Pending
                    - Running
                    - Succeeded
                    - Failed
                    - Refused
                    - Lost
                    type: string
                  previousSha256:
                    description: In a session, the digest of the record before this one.
                    type: string
                  provider:
                    description: What made the sandbox.
                    type: string
                  reason:
                    type: string
                  requestSha256:
                    description: Digest of the spec without cancelled and ttlSecondsAfterFinished. Every digest is lowercase hex SHA-256 over RFC 8785 canonical JSON.
                    type: string
                  resultSha256:
                    description: Digest of status.result. Absent when the operator that ran the code was lost.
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
                - evidence
                - finishedAt
                - floor
                - imageDigest
                - isolation
                - name
                - namespace
                - phase
                - provider
                - reason
                - requestSha256
                - sandboxUid
                - startedAt
                - uid
                - version
                type: object
              result:
                description: What the code did. It holds no times, so equal behaviour gives an equal digest.
                properties:
                  artifacts:
                    items:
                      properties:
                        base64:
                          description: The content.
                          type: string
                        path:
                          type: string
                        sha256:
                          description: Digest of the content's own bytes.
                          type: string
                      required:
                      - base64
                      - path
                      - sha256
                      type: object
                    type: array
                  artifactsOmitted:
                    description: The artifacts that were asked for and are not here.
                    items:
                      properties:
                        path:
                          type: string
                        reason:
                          description: NotFound, NotAFile, OutsideDirectory, TooLarge (for the room left in this resource), or SandboxLost.
                          type: string
                      required:
                      - path
                      - reason
                      type: object
                    type: array
                  exitCode:
                    description: The code's own, or 124 after a timeout, 130 when cancelled and 137 when out of memory. Absent when Lost.
                    format: int64
                    maximum: 255
                    minimum: 0
                    type: integer
                  stateLost:
                    description: True when this run cost its session the interpreter's variables.
                    type: boolean
                  stderr:
                    description: The first 64 KiB of standard error.
                    type: string
                  stderrBase64:
                    description: In place of stderr, when that is not UTF-8 or is mostly control characters.
                    type: string
                  stderrTruncated:
                    description: Whether there was more standard error.
                    type: boolean
                  stdout:
                    description: The first 64 KiB of standard output.
                    type: string
                  stdoutBase64:
                    description: In place of stdout, when that is not UTF-8 or is mostly control characters.
                    type: string
                  stdoutTruncated:
                    description: Whether there was more standard output.
                    type: boolean
                  steps:
                    description: Each step that began. Together they keep as much output as one run does.
                    items:
                      properties:
                        exitCode:
                          description: The code's own, or 124 after a timeout, 130 when cancelled and 137 when out of memory. Absent when Lost.
                          format: int64
                          maximum: 255
                          minimum: 0
                          type: integer
                        stderr:
                          description: The first 64 KiB of standard error.
                          type: string
                        stderrBase64:
                          description: In place of stderr, when that is not UTF-8 or is mostly control characters.
                          type: string
                        stderrTruncated:
                          description: Whether there was more standard error.
                          type: boolean
                        stdout:
                          description: The first 64 KiB of standard output.
                          type: string
                        stdoutBase64:
                          description: In place of stdout, when that is not UTF-8 or is mostly control characters.
                          type: string
                        stdoutTruncated:
                          description: Whether there was more standard output.
                          type: boolean
                      required:
                      - stderrTruncated
                      - stdoutTruncated
                      type: object
                    type: array
                required:
                - stderrTruncated
                - stdoutTruncated
                type: object
            type: object
        required:
        - spec
        title: SandboxRun
        type: object
        x-kubernetes-validations:
        - message: the phase cannot be removed
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Pending'']) || has(self.status) && has(self.status.phase)'
        - message: a running run can only succeed, fail or be lost
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Running'']) || has(self.status) && has(self.status.phase) && (self.status.phase in [''Succeeded'', ''Failed'', ''Lost''] || self.status.phase == ''Running'' && self.status.attempt.id == oldSelf.status.attempt.id)'
        - message: 'once finished, these cannot change: phase, reason, isolation, result, calls, record'
          rule: '!has(oldSelf.status) || !has(oldSelf.status.phase) || !(oldSelf.status.phase in [''Succeeded'', ''Failed'', ''Refused'', ''Lost'']) || has(self.status) && (has(oldSelf.status.phase) ? has(self.status.phase) && self.status.phase == oldSelf.status.phase : !has(self.status.phase)) && (has(oldSelf.status.reason) ? has(self.status.reason) && self.status.reason == oldSelf.status.reason : !has(self.status.reason)) && (has(oldSelf.status.isolation) ? has(self.status.isolation) && self.status.isolation == oldSelf.status.isolation : !has(self.status.isolation)) && (has(oldSelf.status.result) ? has(self.status.result) && self.status.result == oldSelf.status.result : !has(self.status.result)) && (has(oldSelf.status.calls) ? has(self.status.calls) && self.status.calls == oldSelf.status.calls : !has(self.status.calls)) && (has(oldSelf.status.record) ? has(self.status.record) && self.status.record == oldSelf.status.record : !has(self.status.record))'
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .spec.ttlSecondsAfterFinished
    - jsonPath: .spec.session
    - jsonPath: .status.record.version
    - jsonPath: .status.attestation.payloadType
    served: true
    storage: true
    subresources:
      status: {}
