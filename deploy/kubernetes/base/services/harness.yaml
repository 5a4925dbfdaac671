apiVersion: apps/v1
kind: Deployment
metadata: {name: harness}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: harness}}
  template:
    metadata: {labels: {app.kubernetes.io/name: harness}}
    spec:
      serviceAccountName: harness
      automountServiceAccountToken: false
      containers:
        - name: wakeful
          args: [serve, harness, --host, 0.0.0.0]
          resources: {requests: {cpu: 100m, memory: 256Mi}, limits: {memory: 2Gi}}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: model, optional: true}  # Yours: WAKEFUL_MODEL_API_KEY, or a cloud's variables
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: harness}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: harness}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: harness}
  minReplicas: 2
  maxReplicas: 20
  metrics:  # A replica uses one core at most.
    - {type: Resource, resource: {name: cpu, target: {type: AverageValue, averageValue: 600m}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: harness}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: harness}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
