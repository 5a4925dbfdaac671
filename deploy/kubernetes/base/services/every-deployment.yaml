# What the four services have in common.
apiVersion: apps/v1
kind: Deployment
metadata: {name: every}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/component: service}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8421"}
    spec:
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app.kubernetes.io/component: service}}
          matchLabelKeys: [app.kubernetes.io/name]
      containers:
        - name: wakeful
          image: wakeful:0.1.0
          ports: [{name: internal, containerPort: 8421}]
          startupProbe: {httpGet: {path: /healthz, port: internal}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: internal}, timeoutSeconds: 10, failureThreshold: 3}
          readinessProbe: {httpGet: {path: /readyz, port: internal}, periodSeconds: 2, timeoutSeconds: 8}
          lifecycle:
            preStop: {sleep: {seconds: 3}}  # For the cluster to stop sending it connections.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: internal-token, mountPath: /secrets/internal-token}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: internal-token, secret: {secretName: internal-token}}
        - {name: tmp, emptyDir: {}}
