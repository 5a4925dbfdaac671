# One Postgres with no replica and no backups of its own. For real use, see ../production.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres, namespace: wakeful}
spec:
  serviceName: postgres
  selector: {matchLabels: {app.kubernetes.io/name: postgres}}
  template:
    metadata: {labels: {app.kubernetes.io/name: postgres}}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: postgres
          image: wakeful:0.1.0
          command: [wakeful-postgres]
          env:
            - {name: WAKEFUL_SECRETS_DIR, value: /secrets}
            - {name: PGHOST, value: /tmp}
            - {name: PGUSER, value: postgres}
          resources: {requests: {cpu: 100m, memory: 512Mi}, limits: {memory: 4Gi}}
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 2, timeoutSeconds: 5}
          lifecycle:
            preStop: {exec: {command: [bash, -c, kill -INT 1]}}  # On SIGTERM it would wait for its clients.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: database, mountPath: /secrets/database}
            - {name: vault-database, mountPath: /secrets/vault-database}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: database, secret: {secretName: database}}
        - {name: vault-database, secret: {secretName: vault-database}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: postgres, namespace: wakeful}
spec:
  selector: {app.kubernetes.io/name: postgres}
  ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: postgres, namespace: wakeful}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: postgres}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/name: session}}
        - podSelector: {matchLabels: {app.kubernetes.io/name: vault-proxy}}
      ports: [{port: 5432}]
