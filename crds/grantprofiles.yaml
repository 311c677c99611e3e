# Generated from the types in api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: grantprofiles.loadline.dev
spec:
  group: loadline.dev
  names:
    categories:
    - loadline
    kind: GrantProfile
    plural: grantprofiles
    shortNames:
    - grant
    singular: grantprofile
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .spec.baseUrl
      name: URL
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Lets runs call some routes of one API through the broker, which holds the credential.
        properties:
          spec:
            description: One API, who may call it, and along which routes.
            properties:
              advice:
                description: 'Who gets advice on wasteful calls: none (the default), owner (in this profile''s status), or caller (also in the run''s status, where the caller can act on it).'
                enum:
                - none
                - owner
                - caller
                type: string
              allow:
                description: The routes that may be called. Everything else is denied.
                items:
                  properties:
                    contentTypes:
                      description: Body types allowed besides application/json, such as text/csv. The broker does not look inside them.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 16
                      type: array
                    description:
                      description: What the route does. Code can read it, and the MCP server shows it to the model.
                      maxLength: 512
                      type: string
                    maxCallsPerRun:
                      description: Calls that one run may make on this route.
                      format: int64
                      maximum: 100000
                      minimum: 1
                      type: integer
                    maxRequestBytes:
                      description: The largest request body. Absent, it is 1 MiB.
                      format: int64
                      maximum: 8388608
                      minimum: 0
                      type: integer
                    query:
                      description: The query parameters that may be sent. Absent, none may.
                      items:
                        maxLength: 128
                        minLength: 1
                        type: string
                      maxItems: 128
                      type: array
                    route:
                      description: A method and a path, such as GET /items/*. A * stands for one whole segment.
                      maxLength: 256
                      type: string
                      x-kubernetes-validations:
                      - message: a route is GET, POST, PUT, PATCH or DELETE, a space and a path, such as GET /items/*. Write a path parameter as *, and list query parameters under query
                        rule: self.matches('^(GET|POST|PUT|PATCH|DELETE) (/([*]|[A-Za-z0-9._~$&+,:=@-]+))*/?$') && !self.endsWith(' ')
                  required:
                  - route
                  type: object
                maxItems: 1024
                type: array
                x-kubernetes-list-map-keys:
                - route
                x-kubernetes-list-type: map
              allowPlainHttp:
                description: Allows http:// beyond loopback. The credential then crosses the network in the clear.
                type: boolean
              allowedNamespaces:
                description: Namespaces whose runs may use this profile. With neither this nor namespaceSelector, none may.
                items:
                  maxLength: 63
                  type: string
                maxItems: 1024
                type: array
              baseUrl:
                description: Where the API is. It may have a path prefix, such as https://inventory.example.com/v2.
                maxLength: 1024
                type: string
                x-kubernetes-validations:
                - message: baseUrl must be https://host or https://host/prefix, with no user, query or fragment
                  rule: self.matches('^https?://[^/?#@ ]+(/[^?# ]*)?$')
              batchOf:
                additionalProperties:
                  items:
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - message: a per-item route is a GET with a wildcard, such as GET /items/*
                      rule: self.startsWith('GET /') && self.contains('*')
                  maxItems: 32
                  type: array
                  x-kubernetes-validations:
                  - message: list the per-item routes that this batch route replaces
                    rule: size(self) > 0
                description: Declares that one request to the key's route returns what many to the listed routes would.
                maxProperties: 128
                type: object
              caBundle:
                description: PEM certificates of the authorities to trust for this API and its token endpoint, in place of the public ones.
                maxLength: 262144
                type: string
              callTimeoutSeconds:
                description: How long one call may take. Absent, it is 60.
                format: int64
                maximum: 3600
                minimum: 1
                type: integer
              catalog:
                description: Routes that the API has but this profile does not grant. The advisor looks here for batch candidates.
                items:
                  maxLength: 256
                  type: string
                  x-kubernetes-validations:
                  - message: a route is GET, POST, PUT, PATCH or DELETE, a space and a path, such as GET /items/*. Write a path parameter as *, and list query parameters under query
                    rule: self.matches('^(GET|POST|PUT|PATCH|DELETE) (/([*]|[A-Za-z0-9._~$&+,:=@-]+))*/?$') && !self.endsWith(' ')
                maxItems: 1024
                type: array
              credential:
                description: 'How the broker authenticates: exactly one of the fields. Absent, it sends no credential.'
                properties:
                  basic:
                    description: Sends the secret as the password of HTTP basic authentication.
                    properties:
                      secretRef:
                        description: One key of a Secret in the operator's namespace.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      username:
                        type: string
                    required:
                    - secretRef
                    - username
                    type: object
                  bearer:
                    description: 'Sends the secret as Authorization: Bearer.'
                    properties:
                      secretRef:
                        description: One key of a Secret in the operator's namespace.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                  header:
                    description: Sends the secret in a header of your choice.
                    properties:
                      name:
                        description: The header, such as X-API-Key.
                        type: string
                      prefix:
                        description: Text to put before the secret, such as "Token ".
                        type: string
                      secretRef:
                        description: One key of a Secret in the operator's namespace.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - name
                    - secretRef
                    type: object
                  jwt:
                    description: Signs a token for each run, with the namespace as subject and the run's UID as id, valid as long as the run.
                    properties:
                      algorithm:
                        description: 'HS256 takes a secret of 32 bytes or more. EdDSA takes an Ed25519 private key as PKCS #8 PEM.'
                        enum:
                        - HS256
                        - EdDSA
                        type: string
                      audience:
                        description: The aud claim.
                        minLength: 1
                        type: string
                      issuer:
                        description: The iss claim.
                        type: string
                      keyId:
                        description: The kid header.
                        type: string
                      scopes:
                        description: Joined by spaces into the scope claim.
                        items:
                          type: string
                        type: array
                      secretRef:
                        description: One key of a Secret in the operator's namespace.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - algorithm
                    - audience
                    - secretRef
                    type: object
                  oauth2:
                    description: Gets a token by the client credentials grant, and keeps it until it nears its expiry.
                    properties:
                      audience:
                        description: The audience parameter, which some providers require.
                        type: string
                      clientId:
                        type: string
                      scopes:
                        items:
                          type: string
                        type: array
                      secretInBody:
                        description: Sends the client's id and secret in the form, not by basic authentication.
                        type: boolean
                      secretRef:
                        description: The client secret.
                        properties:
                          key:
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      tokenUrl:
                        type: string
                    required:
                    - clientId
                    - secretRef
                    - tokenUrl
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of bearer, header, basic, jwt, oauth2
                  rule: '(has(self.bearer) ? 1 : 0) + (has(self.header) ? 1 : 0) + (has(self.basic) ? 1 : 0) + (has(self.jwt) ? 1 : 0) + (has(self.oauth2) ? 1 : 0) == 1'
              description:
                description: What the API is for. Code can read it, and the MCP server shows it to the model.
                maxLength: 4096
                type: string
              healthCheck:
                description: A GET without wildcards. After a 503 the broker tries it once a second, and a 2xx ends the pause early.
                maxLength: 256
                type: string
                x-kubernetes-validations:
                - message: healthCheck must be a GET without wildcards, such as GET /healthz
                  rule: self.startsWith('GET /') && !self.contains('*')
              maxCallsPerRun:
                description: Calls that one run may try, the denied among them. Absent, it is 256.
                format: int64
                maximum: 100000
                minimum: 1
                type: integer
              maxRequestBytesPerRun:
                description: Body bytes that one run may send in all. Absent, it is 256 MiB.
                format: int64
                maximum: 1073741824
                minimum: 0
                type: integer
              maxResponseBytes:
                description: The largest response body, after decompression. Absent, it is 4 MiB.
                format: int64
                maximum: 16777216
                minimum: 1
                type: integer
              minimumIsolation:
                description: Raises the floor of every run that uses this profile.
                enum:
                - process
                - container
                - kernel
                - vm
                type: string
              namespaceSelector:
                description: Admits namespaces by their labels, besides allowedNamespaces. It cannot be empty.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-validations:
                - message: 'an empty selector would admit every namespace: give matchLabels or matchExpressions'
                  rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
              passHeaders:
                description: Request headers that the code may set, such as If-Match.
                items:
                  maxLength: 64
                  type: string
                maxItems: 32
                type: array
              setHeaders:
                additionalProperties:
                  type: string
                description: Headers that the broker adds to every call. They are not secret.
                maxProperties: 32
                type: object
              showHeaders:
                description: Response headers that the code may see besides Content-Type, such as Link and ETag.
                items:
                  maxLength: 64
                  type: string
                maxItems: 32
                type: array
            required:
            - baseUrl
            type: object
            x-kubernetes-validations:
            - message: 'http:// sends the credential in the clear: use https://, or set allowPlainHttp: true'
              rule: '!self.baseUrl.startsWith(''http://'') || has(self.allowPlainHttp) && self.allowPlainHttp || self.baseUrl.matches(''^http://(localhost|127([.][0-9]+){3}|[[]::1])(:[0-9]+)?(/|$)'')'
          status:
            default:
              observedGeneration: -1
            description: Whether the profile works, and what its owner could improve.
            properties:
              conditions:
                description: Ready tells whether runs can use the profile, and if not, why.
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
                description: The 32 costliest wasteful patterns that callers were not told of, since the spec last changed.
                items:
                  description: One pattern on one route, summed over runs.
                  properties:
                    extraCalls:
                      description: Summed over the occurrences.
                      format: int64
                      minimum: 0
                      type: integer
                    message:
                      description: About the latest occurrence. With the remedy AddBatchRoute it is a prompt to pass to the API's owner.
                      type: string
                    occurrences:
                      description: How often the pattern was found.
                      format: int64
                      minimum: 0
                      type: integer
                    pattern:
                      enum:
                      - FanOut
                      - RepeatedRead
                      type: string
                    remedy:
                      description: What would end the pattern.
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
                      description: The highest seen.
                      enum:
                      - Low
                      - Medium
                      - High
                      type: string
                    suggestedRoute:
                      type: string
                  required:
                  - extraCalls
                  - message
                  - occurrences
                  - pattern
                  - remedy
                  - route
                  - severity
                  type: object
                type: array
              observedGeneration:
                description: The generation that this status is about; -1 until the operator has seen the profile.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: GrantProfile
        type: object
    served: true
    storage: true
    subresources:
      status: {}
