apiVersion: apps/v1
kind: Deployment
metadata: {name: vault-proxy}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: vault-proxy}}
  template:
    metadata: {labels: {app.kubernetes.io/name: vault-proxy}}
    spec:
      serviceAccountName: vault-proxy
      automountServiceAccountToken: false
      containers:
        - name: wakeful
          args: [serve, vault-proxy, --host, 0.0.0.0]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: hashicorp, optional: true}  # Yours: a login to HashiCorp Vault
          volumeMounts:
            - {name: encryption-key, mountPath: /secrets/encryption-key}
            - {name: vault-database, mountPath: /secrets/vault-database}
      volumes:
        - {name: encryption-key, secret: {secretName: encryption-key}}
        - {name: vault-database, secret: {secretName: vault-database}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: vault-proxy}
---
apiVersion: v1
kind: Service
metadata: {name: vault-proxy}
spec:
  selector: {app.kubernetes.io/name: vault-proxy}
  ports: [{name: internal, port: 8421}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: vault-proxy}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: vault-proxy}
  minReplicas: 2
  maxReplicas: 6
  metrics:  # A replica uses one core at most.
    - {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 600m}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: vault-proxy}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: vault-proxy}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
