{{- $name := include "wattchdog.name" . }}
{{- $wide := include "wattchdog.wideName" . }}
{{- $core := list "" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{ toJson .Values.service.serviceAccountAnnotations }}
---
# It has no rights. Its token only tells the service which node is speaking.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-agent
automountServiceAccountToken: false

{{- $rules := list
    (dict "apiGroups" $core "resources" (list "nodes") "verbs" (list "list" "watch"))
    (dict "apiGroups" (list "authentication.k8s.io") "resources" (list "tokenreviews") "verbs" (list "create")) }}
{{- if .Values.enforce }}
{{- $rules = append $rules (dict "apiGroups" $core "resources" (list "nodes" "nodes/status") "verbs" (list "patch")) }}
{{- $rules = append $rules (dict "apiGroups" $core "resources" (list "pods") "verbs" (list "list")) }}
{{- if eq (toString .Values.gate.terminate_with) "delete-node" }}
{{- $rules = append $rules (dict "apiGroups" $core "resources" (list "nodes") "verbs" (list "delete")) }}
{{- end }}
{{- $repair := .Values.gate.repair | default dict }}
{{- if $repair.drain }}
{{- $rules = append $rules (dict "apiGroups" $core "resources" (list "pods/eviction" "events") "verbs" (list "create")) }}
{{- end }}
{{- if $repair.device_taints }}
{{- $rules = append $rules (dict "apiGroups" (list "resource.k8s.io") "resources" (list "resourceslices") "verbs" (list "list")) }}
{{- $rules = append $rules (dict "apiGroups" (list "resource.k8s.io") "resources" (list "devicetaintrules") "verbs" (list "create" "delete")) }}
{{- end }}
{{- /* That is where the events of a Node are kept. */}}
{{- include "wattchdog.grant" (list . (printf "%s-events" $wide) "default" (list
    (dict "apiGroups" $core "resources" (list "events") "verbs" (list "create")))) }}
{{- if or .Values.jobs.diagnostics .Values.jobs.network .Values.jobs.fabric .Values.jobs.burn.enabled .Values.remedy.enabled $repair.image }}
{{- include "wattchdog.grant" (list . (printf "%s-jobs" $wide) (.Values.jobs.namespace | default .Release.Namespace) (list
    (dict "apiGroups" (list "batch") "resources" (list "jobs") "verbs" (list "create" "deletecollection"))
    (dict "apiGroups" $core "resources" (list "pods/log") "verbs" (list "get")))) }}
{{- end }}
{{- end }}
{{- include "wattchdog.grant" (list . $wide "" $rules) }}

{{- range $place, $watch := .Values.watch }}
{{- if .selector }}
{{- $verbs := ternary (list "list" "watch" "delete") (list "list" "watch") (and $.Values.enforce (eq (toString .delete_pods) "true")) }}
{{- include "wattchdog.grant" (list $ (printf "%s-watch-%d" $wide $place) (.namespace | default $.Release.Namespace) (list
    (dict "apiGroups" $core "resources" (list "pods") "verbs" $verbs))) }}
{{- end }}
{{- end }}
