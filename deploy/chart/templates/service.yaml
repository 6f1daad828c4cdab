{{- $name := include "wattchdog.name" . }}
{{- $labels := include "wattchdog.labels" (list . "service") }}
{{- $store := .Values.store }}
{{- $hasVolume := or (not $store.postgresSecret) $store.moveFromVolume }}
{{- if and $hasVolume (gt (int .Values.replicas) 1) }}
{{- fail "more than one replica needs store.postgresSecret, and store.moveFromVolume off" }}
{{- end }}
{{- if and $store.moveFromVolume (not (and $store.postgresSecret $store.persistent)) }}
{{- fail "store.moveFromVolume needs store.postgresSecret and store.persistent" }}
{{- end }}
{{- $confined := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $url := dict "secretKeyRef" (dict "name" $store.postgresSecret "key" "url") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: agents, port: {{ .Values.service.port }}, targetPort: agents}
    {{- if .Values.pages.tokenSecret }}
    - {name: pages, port: {{ .Values.pages.port }}}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if or $hasVolume (eq .Values.service.strategy "Recreate") }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with .Values.service.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.service.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      nodeSelector: {{ toJson .Values.service.nodeSelector }}
      tolerations: {{ toJson .Values.service.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $labels | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if $store.moveFromVolume }}
      initContainers:
        - name: move
          {{- include "wattchdog.image" . | nindent 10 }}
          args: [store, move, --state, /var/lib/wattchdog, --to, $(DATABASE_URL)]
          env: [{name: DATABASE_URL, valueFrom: {{ toJson $url }}}]
          securityContext: {{ toJson $confined }}
          volumeMounts: [{name: store, mountPath: /var/lib/wattchdog}]
      {{- end }}
      containers:
        - name: wattchdog
          {{- include "wattchdog.image" . | nindent 10 }}
          args: [run]
          env:
            - name: WATTCHDOG_STATE
              {{- if $store.postgresSecret }}
              valueFrom: {{ toJson $url }}
              {{- else }}
              value: /var/lib/wattchdog
              {{- end }}
            {{- range .Values.service.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: agents, containerPort: {{ .Values.service.port }}}]
          # Patient, since an upgrade of the store comes first.
          startupProbe:
            httpGet: {scheme: HTTPS, port: agents, path: /livez}
            periodSeconds: 2
            failureThreshold: 300
          # A loop is stuck. It passes while the store is away, since a restart would lose the alerts in memory.
          livenessProbe:
            httpGet: {scheme: HTTPS, port: agents, path: /livez}
            timeoutSeconds: 10
            failureThreshold: 6
          # That, or the store takes no writes. Agents then call a replica that can still reach it.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: agents, path: /healthz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.service.resources }}
          securityContext: {{ toJson $confined }}
          volumeMounts:
            - {name: config, mountPath: /etc/wattchdog, readOnly: true}
            - {name: tls, mountPath: /etc/wattchdog-tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.pages.tokenSecret }}
            - {name: pages, mountPath: /etc/wattchdog-pages, readOnly: true}
            {{- end }}
            {{- if not $store.postgresSecret }}
            - {name: store, mountPath: /var/lib/wattchdog}
            {{- end }}
            {{- range .Values.service.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tls, secret: {secretName: {{ include "wattchdog.tlsSecret" . }}}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.pages.tokenSecret }}
        - {name: pages, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if and $hasVolume $store.persistent }}
        - {name: store, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- else if $hasVolume }}
        - {name: store, emptyDir: {}}
        {{- end }}
        {{- range .Values.service.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if and $hasVolume $store.persistent }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  # The ledger outlasts the release.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $store.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ $store.size }}}}
{{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
{{- end }}
