{{- $name := include "wattchdog.name" . }}
{{- $labels := include "wattchdog.labels" (list . "agent") }}
{{- $agent := .Values.agent -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}-agent
  labels: {{- $labels | nindent 4 }}
spec:
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 10%}}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-agent
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if $agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      tolerations: [{operator: Exists}]
      nodeSelector: {kubernetes.io/os: linux}
      {{- with $agent.nodeLabels }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range . }}
              {{- if kindIs "map" . }}
              - matchExpressions: [{{ toJson . }}]
              {{- else }}
              - matchExpressions: [{key: {{ quote . }}, operator: Exists}]
              {{- end }}
              {{- end }}
      {{- end }}
      containers:
        - name: agent
          {{- include "wattchdog.image" . | nindent 10 }}
          args:
            - agent
            - {{ $agent.url | default (printf "https://%s.%s.svc:%d" $name .Release.Namespace (int .Values.service.port)) | quote }}
            - --node=$(NODE_NAME)
            - --token-file=/etc/wattchdog-agent/token
            - --ca-file=/etc/wattchdog-agent/ca.crt
            - --root=/host
            - --chroot
            - {{ printf "--disk=%s" $agent.disk | quote }}
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          resources: {{ toJson $agent.resources }}
          # For /dev/kmsg and the GPUs' device files, without taking a GPU from the scheduler.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            # The driver container's root is mounted on the host after we have started.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: credentials, mountPath: /etc/wattchdog-agent, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: host, hostPath: {path: {{ quote $agent.hostRoot }}, type: Directory}}
        - {name: tmp, emptyDir: {}}
        - name: credentials
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: wattchdog, expirationSeconds: 3600}
              - secret: {name: {{ include "wattchdog.tlsSecret" . }}, items: [{key: ca.crt, path: ca.crt}]}
