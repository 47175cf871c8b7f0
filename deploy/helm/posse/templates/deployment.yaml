{{- $existing := .Values.existingConfigMap -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "posse.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "posse.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "posse.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "posse.name" . }}
      # posse cannot place its own first replica.
      schedulerName: default-scheduler
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "posse.selectorLabels" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: posse
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - kube
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            - --config=/etc/posse/{{ if $existing.name }}{{ $existing.key }}{{ else }}posse.toml{{ end }}
            - --lease-name={{ include "posse.leaseName" . }}
            - --lease-duration={{ .Values.lease.duration }}
            - --health={{ .Values.health.host }}:{{ .Values.health.port }}
            {{- if .Values.http.tokenSecret }}
            - --http={{ .Values.health.host }}:{{ .Values.http.port }}
            {{- end }}
          env:
            - name: RUST_LOG
              value: {{ .Values.logLevel | quote }}
            {{- with .Values.http.tokenSecret }}
            - name: POSSE_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ . | quote }}
                  key: token
            {{- end }}
          ports:
            {{- if .Values.http.tokenSecret }}
            - name: http
              containerPort: {{ .Values.http.port }}
            {{- end }}
            - name: health
              containerPort: {{ .Values.health.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # The whole directory: the kubelet never updates a subPath mount.
            - name: config
              mountPath: /etc/posse
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: {{ $existing.name | default (include "posse.name" .) }}
