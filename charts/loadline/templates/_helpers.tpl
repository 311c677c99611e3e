{{- define "loadline.labels" -}}
app.kubernetes.io/name: loadline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "loadline.operatorLabels" -}}
app.kubernetes.io/name: loadline
app.kubernetes.io/component: operator
{{- end }}

{{/* Takes the root and the image's name. */}}
{{- define "loadline.image" -}}
{{- $root := index . 0 -}}
{{ $root.Values.images.prefix }}/{{ index . 1 }}:{{ $root.Values.images.tag | default $root.Chart.AppVersion }}
{{- end }}

{{- define "loadline.containerSecurity" -}}
runAsUser: 65532
runAsGroup: 65532
runAsNonRoot: true
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "loadline.config" -}}
{{- $values := .Values -}}
metricsPort: 9090
minimumIsolation: {{ $values.minimumIsolation | default "null" }}
limits: {{ toJson $values.limits }}
tiers:
  process: {{ toJson $values.tiers.process }}
  container: {{ toJson $values.tiers.container }}
  kernel: {{ omit $values.tiers.kernel "handlers" | toJson }}
{{- $runtimes := dict }}
{{- range $name, $given := $values.runtimes }}
{{- $runtime := mergeOverwrite (dict "enabled" true "memoryMiB" 256 "resources" (dict "limits" (dict "cpu" "1")) "pool" (dict "warm" 1 "max" 8)) (deepCopy $given) }}
{{- if gt (int $runtime.pool.warm) (int $runtime.pool.max) }}
{{- fail (printf "runtimes.%s.pool.warm is over its max: raise max" $name) }}
{{- end }}
{{- if and (not $runtime.image) (ne $name "javascript") }}
{{- fail (printf "runtimes.%s needs an image" $name) }}
{{- end }}
{{- if $runtime.enabled }}
{{- $_ := set $runtime "image" ($runtime.image | default (include "loadline.image" (list $ "loadline"))) }}
{{- $_ := set $runtimes $name (omit $runtime "enabled") }}
{{- end }}
{{- end }}
runtimes: {{ toJson $runtimes }}
pods:
  namespace: {{ quote $values.sandboxes.namespace }}
  serviceAccount: loadline-sandbox
  sidecarImage: {{ include "loadline.image" (list . "loadline") | quote }}
  sidecarResources: {{ toJson $values.sandboxes.sidecarResources }}
  imagePullPolicy: {{ $values.images.pullPolicy }}
  imagePullSecrets: {{ toJson $values.images.pullSecrets }}
  nodeSelector: {{ toJson $values.sandboxes.nodeSelector }}
  tolerations: {{ toJson $values.sandboxes.tolerations }}
  gvisorHandlers: {{ toJson $values.tiers.kernel.handlers }}
{{- end }}
