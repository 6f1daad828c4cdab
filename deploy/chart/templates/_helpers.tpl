{{- define "wattchdog.name" -}}
{{ ternary .Release.Name (printf "%s-wattchdog" .Release.Name) (contains "wattchdog" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* For what is outside the release's namespace. */}}
{{- define "wattchdog.wideName" -}}
{{ include "wattchdog.name" . }}-{{ .Release.Namespace }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "wattchdog.labels" -}}
app.kubernetes.io/name: wattchdog
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "wattchdog.imageName" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) }}
{{- end }}

{{- define "wattchdog.image" -}}
image: {{ include "wattchdog.imageName" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "wattchdog.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "wattchdog.name" .)) }}
{{- end }}

{{- define "wattchdog.publicUrl" -}}
{{ .Values.pages.publicUrl | default "" | trimSuffix "/" }}
{{- end }}

{{/* A value as TOML. JSON's strings, numbers and booleans are TOML's too. */}}
{{- define "wattchdog.value" -}}
{{- if kindIs "map" . -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s = %s" (toJson $key) (include "wattchdog.value" $value)) }}{{ end -}}
{ {{ join ", " $pairs }} }
{{- else if kindIs "slice" . -}}
[{{ range . }}{{ include "wattchdog.value" . }}, {{ end }}]
{{- else -}}
{{ toJson . }}
{{- end }}
{{- end }}

{{- define "wattchdog.keys" -}}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{ toJson $key }} = {{ include "wattchdog.value" $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "wattchdog.config" -}}
{{- $gate := deepCopy .Values.gate }}
{{- if hasKey $gate "enforce" }}{{ fail "enforce is a value of its own, and not a key of gate" }}{{ end }}
{{- $agents := dict
    "listen" (printf "0.0.0.0:%d" (int .Values.service.port))
    "service_account" (printf "%s/%s-agent" .Release.Namespace (include "wattchdog.name" .))
    "tls_cert" "/etc/wattchdog-tls/tls.crt"
    "tls_key" "/etc/wattchdog-tls/tls.key" }}
{{- $jobs := dict "namespace" (.Values.jobs.namespace | default .Release.Namespace) "resource" .Values.jobs.resource }}
{{- range $phase := list "diagnostics" "network" }}
{{- if index $.Values.jobs $phase }}{{ $_ := set $jobs $phase (printf "%s.yaml" $phase) }}{{ end }}
{{- end }}
{{- if .Values.jobs.burn.enabled }}
{{- $_ := set $gate "checks" (prepend ($gate.checks | default list) (dict "name" "burn" "phase" "diagnostics" "job" "burn.yaml")) }}
{{- end }}
{{- if .Values.jobs.fabric }}{{ $_ := set $gate "fabric" (merge (dict "job" "fabric.yaml") ($gate.fabric | default dict)) }}{{ end }}
{{- if hasKey $gate "jobs" }}{{ fail "jobs is a value of its own, and not a key of gate" }}{{ end }}
{{- $repair := dict }}
{{- if .Values.remedy.enabled }}
{{- $secrets := list }}
{{- range .Values.imagePullSecrets }}{{ $secrets = append $secrets .name }}{{ end }}
{{- $repair = dict "image" (include "wattchdog.imageName" .) "image_pull_secrets" $secrets "host_root" .Values.agent.hostRoot }}
{{- end }}
{{- $top := dict }}
{{- range $key := list "power" "notify" "savings" }}{{ with index $.Values $key }}{{ $_ := set $top $key . }}{{ end }}{{ end }}
{{- with include "wattchdog.publicUrl" . }}{{ $_ := set $top "public_url" . }}{{ end }}
{{- if .Values.pages.tokenSecret }}
{{- $_ := set $top "listen" (printf "0.0.0.0:%d" (int .Values.pages.port)) }}
{{- $_ := set $top "token_file" "/etc/wattchdog-pages/token" }}
{{- end }}
{{- include "wattchdog.keys" $top }}
[check]
{{- include "wattchdog.keys" .Values.check }}

[gate]
enforce = {{ .Values.enforce }}
{{- include "wattchdog.keys" (merge $gate (dict "agents" $agents "jobs" $jobs "repair" $repair)) }}
{{- range .Values.watch }}

[[watch]]
{{- $watch := ternary . (omit . "restore" "delete_pods" "group_label") $.Values.enforce }}
{{- include "wattchdog.keys" (merge (deepCopy $watch) (ternary (dict "namespace" $.Release.Namespace) dict (hasKey . "selector"))) }}
{{- end }}
{{- end }}

{{/* The Pod's spec for our own load test. NVIDIA's container toolkit mounts libcuda only where it is asked to. */}}
{{- define "wattchdog.burnPod" -}}
{{- $burn := .Values.jobs.burn }}
{{- $container := merge (deepCopy $burn.container) (include "wattchdog.image" . | fromYaml) (dict
    "name" "burn"
    "command" (list "wattchdog" "burn" "--raw" "--for" $burn.for)
    "securityContext" (dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")))) }}
{{- $driver := dict "name" "NVIDIA_DRIVER_CAPABILITIES" "value" "compute,utility" }}
{{- $_ := set $container "env" (prepend ($container.env | default list) $driver) }}
{{- toYaml (merge (deepCopy $burn.pod) (dict "containers" (list $container) "imagePullSecrets" .Values.imagePullSecrets "enableServiceLinks" false)) }}
{{- end }}

{{/* Takes the root, a name, a namespace or "", and rules. */}}
{{- define "wattchdog.grant" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $namespace := index . 2 }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ quote . }}{{ end }}}
rules: {{ toJson (index . 3) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {name: {{ $name }}{{ with $namespace }}, namespace: {{ quote . }}{{ end }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ include "wattchdog.name" $root }}, namespace: {{ quote $root.Release.Namespace }}}]
{{- end }}
